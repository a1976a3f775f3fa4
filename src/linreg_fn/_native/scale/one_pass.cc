#include "scale/one_pass.h"

#include "bounds.h"
#include "solve.h"

namespace linreg::scale {
namespace {

// Columns of norm 1 that move by δ move the terms by at most δ·s·(‖w‖₁ + ‖y‖ + Σs·‖r‖), where s is
// as in bounds.h. The whitener has s for the features, and the intercept's is at most 1 + Σs.
// Weights that move by a share δ of themselves move the terms by at most δ·s·‖r‖.
void add_data_error(const Problem& problem, double cutoff, double weight_error,
                    Solution& solution) {
  double largest = 1;
  for (Index j = 1; j <= problem.p; ++j) {
    double squares = 0;
    for (Index i = 0; i < solution.whitener.rows; ++i) {
      squares += std::pow(solution.whitener(i, j) * solution.columns[j].norm, 2);
    }
    largest += std::sqrt(squares);
  }
  for (Index o = 0; o < problem.k; ++o) {
    const double sum = TermSizes(problem, solution.columns, solution.coef.row(o)).sum +
                       solution.columns[problem.output(o)].norm;
    Solution::Output& output = solution.outputs[o];
    output.error += cutoff * largest * (sum + 2 * largest * std::sqrt(output.rss));
    output.error += weight_error * largest * std::sqrt(output.rss);
  }
}

// The intercept of y = 2x is zero, and so is the slope of a constant. A term that a ridge makes
// tiny keeps its digits, and so does one that is fading.
void clear_unseen_terms(const Request& request, const Problem& problem, const Sums& sums,
                        Solution& solution) {
  std::vector<bool> fading(1 + problem.p);
  for (Index j = 0; sums.census.decayed && j < problem.p; ++j) {
    fading[1 + j] = sums.overlap(1 + request.features[j]) < problem.eps;
  }
  for (Index o = 0; o < problem.k; ++o) {
    Solution::Output& output = solution.outputs[o];
    Solution::Column& y = solution.columns[problem.output(o)];
    const double unseen = std::min(output.error, request.unseen() * y.norm);
    bool explains = false;
    for (Index j = 0; j <= problem.p; ++j) {
      const double size = std::abs(solution.coef(o, j)) * solution.columns[j].norm;
      if (size <= unseen && problem.ridge[j] == 0 && !fading[j]) solution.coef.set(o, j, {});
      explains |= j > 0 && solution.coef(o, j) != 0;
    }
    if (!explains) output.explained = 0, y.centred_squares = output.rss;
    output.error += unseen;
  }
}

}  // namespace

Request::Request(const Array& ridge, const Array& mask, bool intercept, const Array* results)
    : features(kept_features(mask, results[kCoef].shape[0])),
      problem(read_problem(features, results[kCoef].shape[1], 0, ridge, intercept,
                           results[kCoef].type)),
      p(results[kCoef].shape[0]) {
  problem.tolerance = kOnePassTolerance * problem.eps;
}

void solve_one(const Request& request, const Sums& sums, double cutoff, const Array* results,
               const Threads& threads) {
  Problem problem = request.problem;
  problem.n_obs = std::min<std::uint64_t>(sums.census.count, INT64_MAX);
  problem.tolerance = std::max(problem.tolerance, cutoff);
  const Status status = !sums.valid || !valid_ridge(problem) ? Status::kInvalidInput
                        : request.is_short(sums)             ? Status::kTooFewRows
                        : sums.is_empty()                    ? Status::kEmpty
                                                             : Status::kOk;
  if (status != Status::kOk) {
    return report(problem, unsolved(status), request.features, {}, sums.census, results);
  }
  std::vector<Index> columns(problem.width());
  for (Index j = 0; j < problem.p; ++j) columns[1 + j] = 1 + request.features[j];
  for (Index o = 0; o < problem.k; ++o) columns[problem.output(o)] = 1 + request.p + o;
  Gram gram = sums.gram(columns, 1 + problem.p);
  gram.noise += cutoff * cutoff;

  Solution solution = solve_gram(problem, gram, threads);
  clear_unseen_terms(request, problem, sums, solution);
  const double weight_error = request.weight_error(sums.census);
  if (cutoff > 0 || weight_error > 0) add_data_error(problem, cutoff, weight_error, solution);
  report(problem, solution, request.features, gram.exponents, sums.census, results);
}

}  // namespace linreg::scale
