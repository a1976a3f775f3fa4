#include "constrained/active_set.h"

namespace linreg::constrained {
namespace {

// So many held features join the watched ones at a time. Few enter between two penalties of a path.
constexpr Index kCandidates = 32;

}  // namespace

ActiveSet::ActiveSet(const Quadratic& quadratic, const Program& program, Point& point, Index room)
    : quadratic_(quadratic),
      program_(program),
      point_(point),
      room_(room),
      tableau_(quadratic, program, point.free),
      ledger_(program, point, quadratic.eps, tableau_),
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
  const auto is_watched = [&](Index j) { return watched[j]; };
  const Indices& freed = factor_.features;  // A repair may free one that is not watched.
  while (may_step()) {
    if (repair()) continue;
    watch(watched);
    Indices few;
    std::copy_if(all.begin(), all.end(), std::back_inserter(few), is_watched);
    bool settled = step(few);
    while (!settled && may_step()) {
      if (!repair()) settled = step(few);
      if (!std::all_of(freed.begin(), freed.end(), is_watched)) break;
    }
    if (settled && (few.size() == all.size() || step(all))) point_.outcome = Outcome::kSolved;
  }
  describe();
}

// Fills in the fields that no step reads.
void ActiveSet::describe() {
  Values norms = gather(quadratic_.norm, factor_.features);
  for (double& norm : norms) norm = std::max(norm, quadratic_.eps);
  point_.amplification = 0;
  for (const Values& row : factor_.basis) {
    point_.amplification += std::pow(inner(magnitudes(row), norms), 2);
  }
  std::copy_n(quadratic_.norm.begin(), quadratic_.p, point_.sensitivity.begin());
  if (!tableau_.q || point_.outcome != Outcome::kSolved) return;

  point_.sensitivity = tableau_.widened(first(quadratic_.p), point_.sensitivity);
  const Matrix residual = quadratic_.residual(point_.coef);
  for (Index i = 0; i < tableau_.q; ++i) {
    if (tableau_.left_over(i)) continue;
    const Index j = tableau_.basic[i];
    const DoubleWord pull = quadratic_.descent(residual, point_.coef, j);
    for (Index k = 0; k < tableau_.q; ++k) {
      point_.multipliers[k] = point_.multipliers[k] + pull * tableau_.inverse(i, k);
    }
    point_.change += (1 + std::sqrt(point_.amplification)) * quadratic_.norm[j] * ledger_.doubt(i);
  }
}

// Adds the free features, and the held ones that were nearest to entering when last seen.
void ActiveSet::watch(std::vector<char>& watched) const {
  std::vector<std::pair<double, Index>> ranked;
  for (Index j = 0; j < quadratic_.p; ++j) {
    const double pull = point_.descent[j];
    watched[j] |= point_.free[j];
    if (watched[j] || !point_.can_move(program_, j, pull)) continue;
    ranked.emplace_back((program_.slope[j] - std::abs(pull)) / quadratic_.spread[j], j);
  }
  const auto end = ranked.begin() + std::min<Index>(kCandidates, ranked.size());
  std::nth_element(ranked.begin(), end, ranked.end());
  for (auto each = ranked.begin(); each != end; ++each) watched[each->second] = true;
}

bool ActiveSet::step(const Indices& features) {
  const Matrix residual = quadratic_.residual(point_.coef);
  std::vector<DoubleWord> pulls;
  pulls.reserve(features.size());
  for (Index j : features) pulls.push_back(quadratic_.descent(residual, point_.coef, j));
  tableau_.reduce(features, pulls);
  for (std::size_t at = 0; at < features.size(); ++at) {
    const Index j = features[at];
    const DoubleWord pull = pulls[at];
    if (!point_.free[j]) sign_[j] = (pull.hi > 0) - (pull.hi < 0);
    point_.descent[j] = pull.hi;
    excess_[j] = (pull.hi - sign_[j] * program_.slope[j]) + pull.lo;
  }

  const double distance = length_of(times(factor_.basis, gradient()));
  const Values spread = tableau_.widened(features, gather(quadratic_.spread, features));
  const Values noise = tableau_.widened(features, quadratic_.noise(point_.coef, features));
  double misfit = 0, best = 0;
  Index entering = -1;
  for (std::size_t at = 0; at < features.size(); ++at) {
    const Index j = features[at];
    const double doubt = spread[at] * distance;
    const double own = (doubt + (point_.free[j] ? std::abs(excess_[j]) : 0)) / noise[at];
    if (!(own <= misfit)) misfit = own;
    const double gain = sign_[j] * excess_[j];
    if (point_.free[j] || point_.parked[j] || !point_.can_move(program_, j, sign_[j])) continue;
    const double priority = stalls_ ? 1 : gain / spread[at];
    if (gain > 2 * doubt + noise[at] && priority > best) best = priority, entering = j;
  }
  const bool settled = misfit <= 1 || (2 * misfit >= misfit_ && misfit * quadratic_.eps <= 1);

  if (entering >= 0) free(entering);
  if (entering < 0 && settled) point_.rss = quadratic_.rss(residual, point_.coef);
  Values newton(factor_.features.size());
  add_rows(newton, times(factor_.basis, gradient()), factor_.basis);
  const bool changed = move(tableau_.completed(factor_.features, newton)) || entering >= 0;
  misfit_ = changed ? INFINITY : misfit;
  return settled && !changed && !ledger_.renew_tableau();
}

bool ActiveSet::repair() {
  if (!tableau_.q) return false;
  const Repair repair = ledger_.repair(stalls_ > tableau_.q);
  if (repair.conflict >= 0) {
    for (Index k = 0; k < tableau_.q; ++k) {
      point_.multipliers[k] = tableau_.inverse(repair.conflict, k);
    }
    point_.outcome = Outcome::kInfeasible;
    return true;
  }
  if (repair.helper >= 0) {
    free(repair.helper);
    misfit_ = INFINITY;
    return true;
  }
  std::vector<DoubleWord> step(factor_.features.size());
  const Indices at = tableau_.places(factor_.features);
  bool needed = false;
  for (Index i = 0; i < tableau_.q; ++i) {
    if (tableau_.left_over(i) || repair.owed[i].hi == 0) continue;
    step[at[i]] = repair.owed[i];
    needed = true;
  }
  if (needed && move(step)) misfit_ = INFINITY;
  return needed;
}

void ActiveSet::free(Index feature) {
  factor_.append(feature);
  if (!tableau_.becomes_basic(feature)) {
    const Direction direction = factor_.propose(quadratic_, tableau_);
    const bool enters = !direction.dependent || gains(feature, direction);
    if (!enters || Index(factor_.basis.size()) == room_) {
      if (enters) point_.outcome = Outcome::kCrowded;
      point_.parked[feature] = true;
      return factor_.drop(factor_.features.size() - 1);
    }
    factor_.admit(direction);
  }
  point_.free[feature] = true;
}

// Whether the slopes lower the objective along a dependent direction by more than noise could.
bool ActiveSet::gains(Index feature, const Direction& direction) const {
  Values pulls;
  for (Index j : factor_.features) pulls.push_back(sign_[j] * program_.slope[j]);
  const double size = inner(magnitudes(direction.step), magnitudes(pulls));
  const double noise = direction.length * length_of(times(factor_.basis, pulls));
  return -sign_[feature] * inner(direction.step, pulls) >
         kDependence * quadratic_.eps * size + noise;
}

// Takes a step of the free features as far as the first kink, and says whether there was one.
bool ActiveSet::move(const std::vector<DoubleWord>& step) {
  const Indices& freed = factor_.features;
  const auto gap = [&](double kink, Index j) {
    return (kink - point_.coef[j].hi) - point_.coef[j].lo;
  };
  double length = 1, stop = 0;
  Index leaving = -1;
  bool moves = false;
  for (std::size_t i = 0; i < freed.size(); ++i) {
    const Index j = freed[i];
    const double move = step[i].hi;
    if (move == 0) continue;
    moves = true;
    const bool towards_zero = program_.slope[j] > 0 && sign_[j] * move < 0;
    const double kink = towards_zero ? 0 : move > 0 ? program_.upper[j] : program_.lower[j];
    const double reach = std::max(gap(kink, j) / move, 0.0);
    if (reach < length || (reach == length && leaving >= 0 && j < freed[leaving])) {
      length = reach, stop = kink, leaving = i;
    }
  }

  point_.change = 0;
  for (std::size_t i = 0; i < freed.size(); ++i) {
    const Index j = freed[i];
    DoubleWord& coef = point_.coef[j];
    const double before = std::abs(coef.hi);
    coef = coef + step[i] * length;
    point_.change += quadratic_.norm[j] * std::abs(step[i].hi);
    if (!tableau_.q) continue;
    coef = unless_cancelled(coef, before);
    if (gap(program_.lower[j], j) > 0) coef = {program_.lower[j]};
    if (gap(program_.upper[j], j) < 0) coef = {program_.upper[j]};
  }
  if (moves) stalls_ = length == 0 ? stalls_ + 1 : 0;
  if (leaving < 0) return false;
  const Index j = freed[leaving];
  factor_.hold(leaving, tableau_);
  point_.coef[j] = {stop};
  point_.free[j] = false;
  std::fill(point_.parked.begin(), point_.parked.end(), false);
  return true;
}

}  // namespace linreg::constrained
