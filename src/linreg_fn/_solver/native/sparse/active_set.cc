#include "sparse/active_set.h"

namespace linreg::sparse {
namespace {

// So many held features join the watched ones at a time. Few enter between two penalties of a path.
constexpr Index kCandidates = 32;

double largest(const Values& a) { return *std::max_element(a.begin(), a.end()); }

// The free features that the equalities fix, in which the step Tᵀ·whitened is only rounding.
std::vector<char> pinned(const Factor& factor, const Values& whitened, const Quadratic& quadratic) {
  const Index count = factor.features.size();
  std::vector<char> result(count);
  if (factor.matrix.empty() || !count) return result;
  Values size(count), in_matrix(count), in_fit(count);
  for (std::size_t k = 0; k < whitened.size(); ++k) {
    add_to(size, std::abs(whitened[k]), magnitudes(factor.basis[k]));
  }
  for (Index i = 0; i < count; ++i) {
    for (const Values& row : factor.matrix) in_matrix[i] = std::hypot(in_matrix[i], row[i]);
    result[i] = in_matrix[i] > 0;
    in_matrix[i] *= size[i];
    in_fit[i] = size[i] * quadratic.norm[factor.features[i]];
  }
  const double tolerance = kDependence * quadratic.eps;
  const double of_matrix = tolerance * largest(in_matrix), of_fit = tolerance * largest(in_fit);
  for (Index i = 0; i < count; ++i) result[i] &= in_matrix[i] <= of_matrix && in_fit[i] <= of_fit;
  return result;
}

}  // namespace

ActiveSet::ActiveSet(const Quadratic& quadratic, const Program& program, Point& point, Index room)
    : quadratic_(quadratic),
      program_(program),
      point_(point),
      room_(room),
      factor_(program.matrix.size()),
      sign_(quadratic.p),
      excess_(quadratic.p) {}

// Each gradient of a wide problem costs a pass over its column. So steps look at a few watched
// features until those are settled, and only then at all. Only a step that saw all ends the search.
void ActiveSet::solve(Index step_limit) {
  const Indices all = first(quadratic_.p);
  std::vector<char> watched(quadratic_.p, !quadratic_.wide);
  std::fill(point_.parked.begin(), point_.parked.end(), false);
  point_.outcome = Outcome::kUnfinished;
  misfit_ = INFINITY;

  const auto may_step = [&] { return point_.outcome == Outcome::kUnfinished && step_limit-- > 0; };
  while (may_step()) {
    watch(watched);
    Indices few;
    std::copy_if(all.begin(), all.end(), std::back_inserter(few),
                 [&](Index j) { return watched[j]; });
    bool settled = step(few);
    while (!settled && may_step()) settled = step(few);
    if (settled && (few.size() == all.size() || step(all))) point_.outcome = Outcome::kSolved;
  }

  Values norms = gather(quadratic_.norm, factor_.features);
  for (double& norm : norms) norm = std::max(norm, quadratic_.eps);
  for (std::size_t i = 0; i < point_.sensitivity.size(); ++i) {
    point_.sensitivity[i] = inner(magnitudes(factor_.right_inverse[i]), norms);
  }
  point_.amplification = 0;
  for (const Values& row : factor_.basis) {
    point_.amplification += std::pow(inner(magnitudes(row), norms), 2);
  }
}

// Adds the free features, and the held ones that were nearest to entering when last seen.
void ActiveSet::watch(std::vector<char>& watched) const {
  std::vector<std::pair<double, Index>> ranked;
  for (Index j = 0; j < quadratic_.p; ++j) {
    const double pull = point_.descent[j];
    watched[j] |= point_.free[j];
    if (watched[j] || !can_move(j, pull)) continue;
    ranked.emplace_back((program_.slope[j] - std::abs(pull)) / quadratic_.spread[j], j);
  }
  const auto end = ranked.begin() + std::min<Index>(kCandidates, ranked.size());
  std::nth_element(ranked.begin(), end, ranked.end());
  for (auto each = ranked.begin(); each != end; ++each) watched[each->second] = true;
}

bool ActiveSet::step(const Indices& features) {
  const Matrix residual = quadratic_.residual(point_.coef);
  const Values shortfall = point_.shortfall(program_);
  for (Index j : features) {
    const DoubleWord pull = quadratic_.descent(residual, point_, program_, j);
    if (!point_.free[j]) sign_[j] = (pull.hi > 0) - (pull.hi < 0);
    point_.descent[j] = pull.hi;
    excess_[j] = (pull.hi - sign_[j] * program_.slope[j]) + pull.lo;
  }

  const Indices& freed = factor_.features;
  const Values slack = gradient(), free_noise = quadratic_.noise(point_.coef, freed);
  Values restoring(freed.size()), multiplier_noise;
  add_rows(restoring, shortfall, factor_.right_inverse);
  const double distance = length_of(times(factor_.basis, slack)) +
                          inner(magnitudes(restoring), gather(quadratic_.spread, freed));
  const Values multiplier_doubt = magnitudes(times(factor_.right_inverse, slack));
  for (const Values& column : factor_.right_inverse) {
    multiplier_noise.push_back(inner(magnitudes(column), free_noise));
  }

  Values noise = quadratic_.noise(point_.coef, features);
  double misfit = 0, best = 0;
  Index entering = -1;
  for (std::size_t at = 0; at < features.size(); ++at) {
    const Index j = features[at];
    double doubt = quadratic_.spread[j] * distance;
    for (std::size_t i = 0; i < shortfall.size(); ++i) {
      doubt += multiplier_doubt[i] * std::abs(program_.matrix[i][j]);
      noise[at] += multiplier_noise[i] * std::abs(program_.matrix[i][j]);
    }
    const double own = (doubt + (point_.free[j] ? std::abs(excess_[j]) : 0)) / noise[at];
    if (!(own <= misfit)) misfit = own;
    const double gain = sign_[j] * excess_[j];
    if (point_.free[j] || point_.parked[j] || !can_move(j, sign_[j])) continue;
    const double priority = stalled_ ? 1 : gain / quadratic_.spread[j];
    if (gain > 2 * doubt + noise[at] && priority > best) best = priority, entering = j;
  }
  const bool settled = misfit <= 1 || (2 * misfit >= misfit_ && misfit * quadratic_.eps <= 1);

  if (entering >= 0) free(entering);
  if (entering < 0 && settled) point_.rss = quadratic_.rss(residual, point_.coef);
  const bool changed = move(shortfall) || entering >= 0;
  misfit_ = changed ? INFINITY : misfit;
  return settled && !changed;
}

void ActiveSet::free(Index feature) {
  const Direction direction = factor_.propose(feature, quadratic_, program_);
  double cost = 0, size = 0;
  for (std::size_t i = 0; i < factor_.features.size(); ++i) {
    const Index j = factor_.features[i];
    const double term = sign_[feature] * direction.step[i] * sign_[j] * program_.slope[j];
    cost += term;
    size += std::abs(term);
  }
  const bool enters = !direction.dependent || -cost > kDependence * quadratic_.eps * size;
  if (enters && Index(factor_.basis.size()) < room_) {
    point_.free[feature] = true;
    return factor_.admit(direction);
  }
  if (enters) point_.outcome = Outcome::kCrowded;
  point_.parked[feature] = true;
  factor_.drop(factor_.features.size() - 1);
}

// Takes Newton's step as far as the first kink, and says whether there was one.
bool ActiveSet::move(const Values& shortfall) {
  const Indices& freed = factor_.features;
  const Values slack = gradient(), whitened = times(factor_.basis, slack);
  Values step(freed.size()), restoring(freed.size());
  add_rows(step, whitened, factor_.basis);
  add_rows(restoring, shortfall, factor_.right_inverse);

  const std::vector<char> fixed = pinned(factor_, whitened, quadratic_);
  double length = 1, stop = 0;
  Index leaving = -1;
  for (std::size_t i = 0; i < freed.size(); ++i) {
    const Index j = freed[i];
    if (step[i] == 0 || fixed[i]) continue;
    const bool towards_zero = program_.slope[j] > 0 && sign_[j] * step[i] < 0;
    const double kink = towards_zero ? 0 : step[i] > 0 ? program_.upper[j] : program_.lower[j];
    const double reach = std::max(((kink - point_.coef[j].hi) - point_.coef[j].lo) / step[i], 0.0);
    if (reach < length || (reach == length && leaving >= 0 && j < freed[leaving])) {
      length = reach, stop = kink, leaving = i;
    }
  }

  point_.change = 0;
  for (std::size_t i = 0; i < freed.size(); ++i) {
    DoubleWord& coef = point_.coef[freed[i]];
    coef = coef + two_product(step[i], length) + DoubleWord{restoring[i]};
    point_.change += quadratic_.norm[freed[i]] * std::abs(step[i] + restoring[i]);
  }
  for (std::size_t i = 0; i < shortfall.size(); ++i) {
    point_.multipliers[i] =
        point_.multipliers[i] + DoubleWord{inner(factor_.right_inverse[i], slack)};
  }
  stalled_ = length == 0;
  if (leaving < 0) return false;
  point_.coef[freed[leaving]] = {stop};
  point_.free[freed[leaving]] = false;
  std::fill(point_.parked.begin(), point_.parked.end(), false);
  factor_.hold(leaving);
  return true;
}

}  // namespace linreg::sparse
