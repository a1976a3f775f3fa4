#include "scale/lanes.h"

#include <limits>

namespace linreg::scale {
namespace {

// Beyond this the matrices of all the lanes leave the cache, and one problem fills a vector well.
constexpr Index kMostFeatures = 48;

// Up to this inflation, the noise of G cannot decide the rank, whatever the order of the pivots.
constexpr double kSureInflation = 1e22;

// Above this exponent, the mean decay and the sums over it are in range.
constexpr int kLeastPower = -200;

LINREG_INLINE Vector root(Vector a) {
  for (int l = 0; l < kLanes; ++l) a[l] = std::sqrt(a[l]);
  return a;
}

// It is `b` where either is NaN.
LINREG_INLINE Vector larger(Vector a, Vector b) { return select(a > b, a, b); }

}  // namespace

bool Lanes::suits(const Request& request) {
  const Problem& problem = request.problem;
  return problem.p == request.p && problem.p <= kMostFeatures && valid_ridge(problem) &&
         *std::max_element(problem.ridge.begin(), problem.ridge.end()) < kSafeRange;
}

bool Lanes::suits(const Request& request, const Sums& sums) {
  return sums.valid && sums.unscaled && sums.full_rows == 1 + request.p &&
         !request.is_short(sums) && !sums.is_empty() && sums.census.decay.exponent > kLeastPower;
}

Lanes::Lanes(const Request& request)
    : request_(request),
      problem_(request.problem),
      first_(problem_.first_term()),
      q_(1 + problem_.p),
      width_(problem_.width()),
      row_step_(round_up(width_, kLanes)) {
  if (!suits(request)) return;
  const Index p = problem_.p, k = problem_.k;
  matrix_.resize((q_ + 1) * row_step_);
  centred_.resize(q_ * q_);
  for (auto* pairs : {&pivot_row_, &fitted_}) pairs->resize(width_);
  for (auto* row : {&squares_, &inverse_root_, &norm_, &work_}) row->resize(width_);
  for (Field f :
       {kNObs, kCondition, kErrorBound, kWeightSum, kLogWeightSum, kEffectiveRows, kMeanDecay})
    fields_[f].resize(1);
  for (Field f : {kXMean, kXNorm, kNullVector}) fields_[f].resize(p);
  for (Field f : {kIntercept, kRss, kYMean, kYNorm, kExplainedNorm, kResidualNorm}) {
    fields_[f].resize(k);
  }
  fields_[kCoef].resize(p * k);
  fields_[kWhitener].resize(p * p);
}

template <class T>
void Lanes::write(Index count, const Index* members, const Array* results) const {
  const Index p = problem_.p;
  const bool penalised = problem_.penalised();
  for (Index field = 0; field < kFields; ++field) {
    const Aligned<Vector>& values = fields_[field];
    const Index size = values.size();
    T* const out = reinterpret_cast<T*>(results[field].data);
    for (Index e = 0; e < size; ++e) {
      for (Index l = 0; l < count; ++l) out[members[l] * size + e] = values[e][l];
    }
  }
  for (Index l = 0; l < count; ++l) {
    const Index i = members[l];
    results[kRank].at<std::int32_t>(i) = problem_.terms();
    results[kStatus].at<std::int32_t>(i) = static_cast<std::int32_t>(Status::kOk);
    results[kAbsorbed].at<std::int32_t>(i) = 0;
    results[kInterceptEstimable].at<bool>(i) = true;
    results[kWeighted].at<bool>(i) = weighted_[l];
    results[kPenalised].at<bool>(i) = penalised;
    for (Field field : {kEstimable, kColumns}) std::fill_n(results[field].data + i * p, p, true);
  }
}

void Lanes::solve(const Sums* sums, Index count, const Index* members, const Array* results) {
  read(sums, count);
  eliminate();
  substitute();
  describe_terms();
  fields_[kErrorBound][0] = Vector{};
  for (Index o = 0; o < problem_.k; ++o) describe_output(o);
  estimate_condition();
  if (std::any_of(sums, sums + count, [](const Sums& each) { return each.census.decayed; })) {
    undo_decay();
  }
  const bool single = results[kCoef].type == Type::kFloat32;
  single ? write<float>(count, members, results) : write<double>(count, members, results);
}

void Lanes::read(const Sums* sums, Index count) {
  const auto lane = [&](Index l) -> const Sums& { return sums[std::min(l, count - 1)]; };
  for (Index i = 0, slot = 0; i <= q_; ++i) {
    for (Index j = i & -kLanes; j < width_; j += kLanes, ++slot) {
      Vector hi[kLanes], lo[kLanes];
      for (int l = 0; l < kLanes; ++l)
        hi[l] = lane(l).words[slot].hi, lo[l] = lane(l).words[slot].lo;
      transpose(hi);
      transpose(lo);
      for (int l = 0; l < kLanes; ++l) entry(i, j + l) = {hi[l], lo[l]};
    }
  }
  for (Index j = 0; j < width_; ++j) squares_[j] = entry(std::min(j, q_), j).hi;
  fields_[kWeightSum][0] = squares_[0];
  for (int l = 0; l < kLanes; ++l) {
    fields_[kNObs][0][l] = lane(l).census.count;
    fields_[kLogWeightSum][0][l] = lane(l).census.log_weight_sum.hi;
    const Census& census = lane(l).census;
    fields_[kEffectiveRows][0][l] = census.effective_rows();
    fields_[kMeanDecay][0][l] = scaled(census.mean_decay(), 2 * census.decay.exponent);
    weighted_[l] = census.weighted;
    decayed_[l] = -Index{census.decayed};
    weight_error_[l] = request_.weight_error(census);
    noise_[l] = lane(l).noise + (q_ + 2) * 8 * kRoundoff * kRoundoff;
  }
}

// G + ridge = UᵀDU for a unit upper triangular U, which takes the place of G above the diagonal.
void Lanes::eliminate() {
  std::fill(fitted_.begin(), fitted_.end(), Pair{});
  for (Index c = first_; c < q_; ++c) {
    for (Index i = 1; c == 1 && i < q_; ++i) {
      for (Index j = i; j < q_; ++j) centred(i, j) = centred(j, i) = entry(i, j).hi;
    }
    Pair pivot = entry(c, c);
    if (problem_.ridge[c]) pivot = pivot + Pair{broadcast(problem_.ridge[c])};
    const Pair inverse = Pair{broadcast(1)} / pivot;
    inverse_root_[c] = root(inverse.hi);
    for (Index j = c + 1; j < width_; ++j) {
      pivot_row_[j] = entry(c, j);
      entry(c, j) = entry(c, j) * inverse;
    }
    for (Index i = c + 1; i < q_; ++i) {
      const Pair multiplier = -entry(c, i);
      for (Index j = i; j < width_; ++j) {
        entry(i, j) = entry(i, j) + product(multiplier, pivot_row_[j]);
      }
    }
    for (Index j = q_; j < width_; ++j) {
      const Pair share = product(entry(c, j), pivot_row_[j]);
      entry(q_, j) = entry(q_, j) - share;
      if (c > 0) accumulate(fitted_[j], share);
    }
  }
  if (!problem_.intercept) return;
  for (Index j = 1; j < q_; ++j) fields_[kXMean][j - 1] = entry(0, j).hi;
  for (Index j = q_; j < width_; ++j) fields_[kYMean][j - q_] = entry(0, j).hi;
}

// Replaces each column of U by its coefficients on the terms before it. For an output those are the
// solution, and for a term they are a column of −U⁻¹.
void Lanes::substitute() {
  for (Index j = width_ - 1; j > first_; --j) {
    for (Index l = std::min(j, q_) - 1; l > first_; --l) {
      const Pair known = -entry(l, j);
      for (Index i = first_; i < l; ++i) entry(i, j) = entry(i, j) + product(entry(i, l), known);
    }
  }
}

// The whitener is D^(−½)·U⁻ᵀ without the ones, and its columns give the inflation.
void Lanes::describe_terms() {
  const double tolerance = problem_.tolerance * problem_.tolerance;
  const double limit = std::min(kSureInflation, 1 / (4 * tolerance));
  Vector largest{}, total{};
  sure_ = ~Integers{};
  for (Index j = first_; j < q_; ++j) {
    Vector inverse{};
    for (Index c = j; c < q_; ++c) {
      const Vector f = c == j ? inverse_root_[c] : 0 - entry(j, c).hi * inverse_root_[c];
      if (j > 0) whitener(c, j) = f;
      inverse += f * f;
    }
    norm_[j] = root(squares_[j] + problem_.ridge[j]);
    const Vector inflation = inverse * (squares_[j] + problem_.ridge[j]), s = root(inflation);
    sure_ &= Integers(inflation <= limit);
    largest = larger(largest, s);
    total += s;
    work_[j] = inverse;
    if (j == 0) continue;
    // As in `describe_columns`. Only a ridge lets a constant column come this far.
    const Vector least = -larger(-4 * noise_, broadcast(-tolerance)) * squares_[j];
    centred(j, j) = select(centred(j, j) > least, centred(j, j), Vector{});
    fields_[kXNorm][j - 1] = root(centred(j, j));
  }
  weight_error_ *= largest;
  error_per_sum_ = largest * total * noise_ / (1 - noise_ * total * total);
}

void Lanes::describe_output(Index o) {
  const Index y = q_ + o;
  const bool single = problem_.eps > 2 * kRoundoff;
  const Vector y_norm = root(squares_[y]), unseen = request_.unseen() * y_norm;
  Vector size = y_norm, sum = y_norm;
  Pair penalty;
  for (Index j = first_; j < q_; ++j) {
    const Pair coef = entry(j, y);
    (j ? fields_[kCoef][(j - 1) * problem_.k + o] : fields_[kIntercept][o]) = coef.hi + 0.0;
    if (problem_.ridge[j]) penalty = penalty + product(coef * broadcast(problem_.ridge[j]), coef);
    const Vector value = magnitude(coef.hi), term = value * norm_[j];
    size = larger(size, term);
    sum += term;
    if (single) {
      using Limits = std::numeric_limits<float>;
      sure_ &= Integers((value == 0) | ((value > Limits::min()) & (value < Limits::max())));
    }
  }
  const Vector error = error_per_sum_ * sum;
  Integers explains{};
  for (Index j = first_; j < q_; ++j) {  // As in `clear_unseen_terms`.
    Vector& coef = j ? fields_[kCoef][(j - 1) * problem_.k + o] : fields_[kIntercept][o];
    const Vector term = magnitude(coef) * norm_[j];
    const Integers seen = Integers((term > error) | (term > unseen) | (coef == 0));
    if (!problem_.ridge[j]) coef = select(seen != 0, coef, Vector{});
    if (!problem_.ridge[j] && j > 0) sure_ &= seen | ~decayed_;  // It may be fading.
    if (j > 0) explains |= Integers(coef != 0);
  }
  const Vector left = (entry(q_, y) - penalty).hi;
  const Vector rss = select(left > noise_ * sum * sum, left, Vector{});
  const Vector relative =
      select(size > 0, (2 * error + weight_error_ * root(rss)) / size, Vector{});
  sure_ &= Integers(relative < 0.5);
  Vector& bound = fields_[kErrorBound][0];
  bound = larger(bound, relative / (1 - relative) + problem_.eps);

  const Vector explained = select(explains, larger((fitted_[y] - penalty).hi, Vector{}), Vector{});
  fields_[kRss][o] = rss;
  fields_[kResidualNorm][o] = root(rss);
  fields_[kExplainedNorm][o] = root(explained);
  fields_[kYNorm][o] = root(explained + rss + 2 * penalty.hi);
}

// The geometry is that of the weights over their mean decay.
void Lanes::undo_decay() {
  const Vector decay = fields_[kMeanDecay][0], factor = root(decay), inverse = 1 / factor;
  for (Field field : {kXNorm, kYNorm, kExplainedNorm, kResidualNorm}) {
    for (Vector& norm : fields_[field]) norm *= inverse;
  }
  for (Vector& entry : fields_[kWhitener]) entry *= factor;
  fields_[kWeightSum][0] /= decay;
}

// The steps of the power method that the function of this name in statistics.cc explains.
void Lanes::estimate_condition() {
  const auto squares = [&](Index j) { return centred(j, j) + problem_.ridge[j]; };
  Aligned<Vector>&inverse_squares = inverse_root_, &worst_column = norm_;
  Vector worst{}, worst_inverse = broadcast(1), largest = broadcast(1), inverse_least{};
  for (Index j = 1; j < q_; ++j) {
    inverse_squares[j] = 1 / squares(j);
    const auto worse = work_[j] * squares(j) > worst;
    worst = select(worse, work_[j] * squares(j), worst);
    worst_inverse = select(worse, work_[j], worst_inverse);
    for (Index c = 1; c < q_; ++c) worst_column[c] = select(worse, whitener(c, j), worst_column[c]);
  }
  for (Index j = 1; j < q_; ++j) {
    Vector sum{}, column{};
    for (Index l = 1; l < q_; ++l) {
      if (l != j) sum += centred(j, l) * inverse_squares[l] * centred(j, l);
      column += worst_column[l] * whitener(l, j);
    }
    largest = larger(largest, 1 + sum * inverse_squares[j]);
    inverse_least += column * squares(j) * column;
  }
  fields_[kCondition][0] = root(largest * larger(inverse_least / worst_inverse, broadcast(1)));
}

}  // namespace linreg::scale
