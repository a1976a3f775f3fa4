#include "report.h"

#include <limits>

namespace linreg {
namespace {

Index entries_of(const Array& array) { return array.shape[0] * array.shape[1]; }

template <class T>
T* data_of(const Array& array) {
  return reinterpret_cast<T*>(array.data);
}

template <class T>
void fill(const Array& array, T value) {
  std::fill_n(data_of<T>(array), entries_of(array), value);
}

// A matrix with a column for each feature, such as the whitener. What it lacks is zero. It is
// multiplied by factor·2^power.
template <class T>
void write_by_feature(Block from, const std::vector<Index>& features,
                      const std::vector<int>& exponents, const Array& to, double factor = 1,
                      int power = 0) {
  const Index p = to.shape[1], kept = features.size(), rows = std::min(from.rows, to.shape[0]);
  T* const out = data_of<T>(to);
  const bool direct =
      kept == p && factor == 1 && power == 0 &&
      std::all_of(exponents.begin(), exponents.end(), [](int exponent) { return exponent == 0; });
  std::fill(out + (direct ? rows * p : 0), out + entries_of(to), T{0});
  for (Index i = 0; i < rows; ++i) {
    if (direct) std::copy_n(&from(i, 1), p, out + i * p);
    for (Index j = 0; !direct && j < kept; ++j) {
      out[i * p + features[j]] = scaled(from(i, 1 + j) * factor, power - exponents[1 + j]);
    }
  }
}

// Writes the coefficients, and returns the contract's bound with what their rounding adds. That is
// an eps, unless one overflows or underflows. Only the estimable terms are known well enough to
// count in the size.
template <class T>
double write_coefficients(const Problem& problem, const Solution& solution,
                          const std::vector<Index>& features, const std::vector<int>& exponents,
                          const Array* results, const Array& bounds) {
  double largest = 0;
  for (Index o = 0; o < problem.k; ++o) {
    const Index y = problem.output(o);
    double size = solution.columns[y].norm, lost = 0;
    for (Index j = 0; j <= problem.p; ++j) {
      const int exponent = exponents[y] - exponents[j];
      const double exact = solution.coef(o, j), norm = solution.columns[j].norm;
      const T stored = scaled(exact, exponent) + 0.0;  // Never −0.
      (j ? results[kCoef].at<T>(features[j - 1], o) : results[kIntercept].at<T>(o)) = stored;
      if (!solution.columns[j].estimable && std::isfinite(stored)) continue;
      size = std::max(size, std::abs(exact) * norm);
      const double change = std::abs(scaled(double(stored), -exponent) - exact) * norm;
      if (!(change <= lost)) lost = std::isnan(change) ? INFINITY : change;
    }
    const double error = size > 0 ? (solution.outputs[o].error + lost) / size : 0;
    const double bound = error < 0.5 ? error / (1 - error) + problem.eps : INFINITY;
    if (bounds.present) bounds.at<T>(o) = bound;
    largest = std::max(largest, bound);
  }
  return largest;
}

template <class T>
void write_solution(const Problem& problem, const Solution& solution,
                    const std::vector<Index>& features, const std::vector<int>& exponents,
                    const Census& census, const Array* results, const Array& bounds) {
  const auto out = [&](Field field) { return data_of<T>(results[field]); };
  const bool solved = solution.status <= Status::kRankDeficient;
  if (!solved || problem.p < results[kColumns].shape[0]) {
    const bool zero = solution.status <= Status::kEmpty;
    for (int field = 0; field < kFields; ++field) {
      if (results[field].type != results[kCoef].type) continue;
      fill(results[field], zero ? 0 : std::numeric_limits<T>::quiet_NaN());
    }
    if (bounds.present) fill(bounds, *out(kErrorBound));
    fill(results[kEstimable], false);
    fill(results[kColumns], false);
  }
  for (Index j : features) data_of<bool>(results[kColumns])[j] = true;
  *out(kNObs) = census.count;
  results[kWeighted].at<bool>() = census.weighted;
  results[kRank].at<std::int32_t>() = solution.rank;
  results[kStatus].at<std::int32_t>() = static_cast<std::int32_t>(solution.status);
  results[kAbsorbed].at<std::int32_t>() = 0;
  results[kInterceptEstimable].at<bool>() = solved && solution.columns[0].estimable;
  if (!solved) return;

  const auto mean = [&](Index j) {
    return scaled(solution.columns[j].mean, exponents[j] - exponents[0]);
  };
  // The geometry is that of the weights over their mean decay, which is decay·4^power.
  const double decay = census.mean_decay();
  const int power = census.decay.exponent;
  const auto norm = [&](double squares, Index j) {
    return scaled(std::sqrt(squares / decay), exponents[j] - power);
  };
  for (Index j = 1; j <= problem.p; ++j) {
    const Solution::Column& column = solution.columns[j];
    const Index to = features[j - 1];
    data_of<bool>(results[kEstimable])[to] = column.estimable;
    out(kXMean)[to] = mean(j);
    out(kXNorm)[to] = norm(column.centred_squares, j);
    out(kNullVector)[to] = scaled(column.null_vector, power - exponents[j]);
  }
  for (Index o = 0; o < problem.k; ++o) {
    const Index y = problem.output(o);
    out(kRss)[o] = scaled(solution.outputs[o].rss, 2 * exponents[y]);
    out(kYMean)[o] = mean(y);
    out(kYNorm)[o] = norm(solution.columns[y].centred_squares, y);
    out(kExplainedNorm)[o] = norm(solution.outputs[o].explained, y);
    out(kResidualNorm)[o] = norm(solution.outputs[o].rss, y);
  }
  *out(kErrorBound) =
      write_coefficients<T>(problem, solution, features, exponents, results, bounds);
  *out(kCondition) = solution.condition;
  *out(kWeightSum) = scaled(solution.weight_sum / decay, 2 * (exponents[0] - power));
  *out(kEffectiveRows) = census.effective_rows();
  *out(kMeanDecay) = scaled(decay, 2 * power);
  *out(kLogWeightSum) = census.log_weight_sum.hi;
  write_by_feature<T>(solution.whitener, features, exponents, results[kWhitener], std::sqrt(decay),
                      power);
}

template <class T>
void write_wide(const Problem& problem, const Solution& solution,
                const std::vector<Index>& features, const std::vector<int>& exponents,
                const Array& pseudoinverse, const Array& residual) {
  const T blank = solution.status <= Status::kEmpty ? 0 : std::numeric_limits<T>::quiet_NaN();
  if (Index(solution.live.size()) < residual.shape[0]) {
    fill(pseudoinverse, blank);
    fill(residual, blank);
  }
  for (Index i = 0; i < Index(solution.live.size()); ++i) {
    Array row = pseudoinverse;
    row.data += solution.live[i] * row.strides[0];
    row.shape[0] = 1;
    write_by_feature<T>(solution.pseudoinverse.row(i), features, exponents, row);
    for (Index o = 0; o < problem.k; ++o) {
      residual.at<T>(solution.live[i], o) =
          scaled(solution.residual(o, i), exponents[problem.output(o)]);
    }
  }
}

}  // namespace

std::vector<Index> kept_features(const Array& mask, Index p) {
  std::vector<Index> features;
  features.reserve(p);
  for (Index j = 0; j < p; ++j) {
    if (!mask.present || mask.at<unsigned char>(j)) features.push_back(j);
  }
  return features;
}

Problem read_problem(const std::vector<Index>& features, Index k, Index n_obs, const Array& ridge,
                     bool intercept, Type type) {
  const Index p = features.size();
  const double eps = type == Type::kFloat32 ? 0x1p-23 : 0x1p-52;
  Problem problem{p, k, n_obs, intercept, eps, std::vector<double>(1 + p + k)};
  require(ridge.shape[0] == 1 || p == 0 || features.back() < ridge.shape[0],
          "a ridge has one value, or one for each feature");
  const Table penalties(ridge);  // An axis of length 1 has a stride of 0.
  for (Index j = 0; ridge.present && j < p; ++j) problem.ridge[1 + j] = penalties(features[j]);
  if (*std::max_element(problem.ridge.begin(), problem.ridge.end()) > 0) {
    problem.given_ridge = problem.ridge;
  }
  return problem;
}

bool valid_ridge(const Problem& problem) {
  return std::all_of(problem.ridge.begin(), problem.ridge.end(),
                     [](double ridge) { return ridge >= 0 && ridge < INFINITY; });
}

void report(const Problem& problem, const Solution& solution, const std::vector<Index>& features,
            const std::vector<int>& exponents, const Census& census, const Array* results,
            const Array& bounds) {
  const bool single = results[kCoef].type == Type::kFloat32;
  (single ? write_solution<float> : write_solution<double>)(problem, solution, features, exponents,
                                                            census, results, bounds);
  results[kPenalised].at<bool>() = problem.penalised();
}

void report_wide(const Problem& problem, const Solution& solution,
                 const std::vector<Index>& features, const std::vector<int>& exponents,
                 const Array& pseudoinverse, const Array& residual) {
  const bool single = residual.type == Type::kFloat32;
  (single ? write_wide<float> : write_wide<double>)(problem, solution, features, exponents,
                                                    pseudoinverse, residual);
}

}  // namespace linreg
