#include "constrained/active_set.h"

#include <queue>

namespace linreg::constrained {
namespace {

// So many held features join the watched ones at a time. Few enter between two penalties of a path.
constexpr std::size_t kCandidates = 64;
// A gradient in plain precision is trusted from this part of the size of its terms on.
constexpr double kClearGain = 0x1p-26;

}  // namespace

ActiveSet::ActiveSet(const Quadratic& quadratic, const Program& program, Point& point, Index room)
    : quadratic_(quadratic),
      program_(program),
      point_(point),
      room_(room),
      tableau_(quadratic, program, point.free),
      ledger_(program, point, quadratic.eps, tableau_),
      sign_(quadratic.p),
      excess_(quadratic.p),
      held_at_zero_(Terms(point.coef).features.empty()) {}

// Each gradient of a wide problem costs a pass over its column. So steps look at a few watched
// features until those are settled, and only then at all that may enter. Only that ends the search.
void ActiveSet::solve(Index step_limit, Screen* screen) {
  const Indices all = first(quadratic_.p);
  std::vector<char> watched(quadratic_.p, !quadratic_.wide);
  std::fill(point_.parked.begin(), point_.parked.end(), false);
  point_.outcome = Outcome::kUnfinished;
  misfit_ = INFINITY;
  if (may_hurry() && !factor_.features.empty()) {
    // The descent at the last minimum is known, and so is the first step from it.
    for (Index j : factor_.features) excess_[j] = point_.descent[j] - sign_[j] * program_.slope[j];
    descend();
  }

  const auto may_step = [&] { return point_.outcome == Outcome::kUnfinished && step_limit-- > 0; };
  const auto is_watched = [&](Index j) { return watched[j]; };
  const auto list_watched = [&] {
    Indices listed;
    std::copy_if(all.begin(), all.end(), std::back_inserter(listed), is_watched);
    return listed;
  };
  const Indices& freed = factor_.features;  // A repair may free one that is not watched.
  while (may_step()) {
    if (repair()) continue;
    watch(watched);
    Indices few = list_watched();
    while (may_hurry() && hurry(few) && may_step()) misfit_ = INFINITY;
    // Those that are still held will most likely stay so, and a screen shows that at less cost.
    if (screen && may_hurry()) watched = point_.free, few = list_watched();
    bool settled = step(few);
    while (!settled && may_step()) {
      if (!repair()) settled = step(few);
      if (!std::all_of(freed.begin(), freed.end(), is_watched)) break;
    }
    if (!settled) continue;
    const Indices more =
        screen ? screen->doubtful(program_, watched, residual_, point_.descent) : all;
    if (more.size() == few.size() || step(more)) point_.outcome = Outcome::kSolved;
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
  const Matrix residual = quadratic_.residual(nonzero());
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
  std::priority_queue<std::pair<double, Index>> nearest;
  for (Index j = 0; j < quadratic_.p; ++j) {
    const double pull = point_.descent[j];
    const double gap = program_.slope[j] - std::abs(pull), spread = quadratic_.spread[j];
    if (point_.free[j]) watched[j] = true;
    if (nearest.size() == kCandidates && !(gap < nearest.top().first * spread)) continue;
    if (watched[j] || !point_.can_move(program_, j, pull)) continue;
    nearest.emplace(gap / spread, j);
    if (nearest.size() > kCandidates) nearest.pop();
  }
  for (; !nearest.empty(); nearest.pop()) watched[nearest.top().second] = true;
}

bool ActiveSet::step(const Indices& features) {
  const Terms terms = nonzero();
  residual_ = quadratic_.residual(terms);
  std::vector<DoubleWord> pulls;
  pulls.reserve(features.size());
  for (Index j : features) pulls.push_back(quadratic_.descent(residual_, point_.coef, j));
  tableau_.reduce(features, pulls);
  for (std::size_t at = 0; at < features.size(); ++at) {
    const Index j = features[at];
    const DoubleWord pull = pulls[at];
    if (!point_.free[j]) sign_[j] = (pull.hi > 0) - (pull.hi < 0);
    point_.descent[j] = pull.hi;
    excess_[j] = (pull.hi - sign_[j] * program_.slope[j]) + pull.lo;
  }

  Values step(factor_.features.size());
  const double distance = factor_.add_newton(step, gradient());
  const Values spread = tableau_.widened(features, gather(quadratic_.spread, features));
  const Values noise = tableau_.widened(features, quadratic_.noise(terms, features));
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

  if (entering < 0 && settled) point_.rss = quadratic_.rss(residual_, terms);
  if (entering >= 0) {
    free(entering);
    step = newton();
  }
  const bool changed = move(tableau_.completed(factor_.features, step)) < 1 || entering >= 0;
  misfit_ = changed ? INFINITY : misfit;
  return settled && !changed && !ledger_.renew_tableau();
}

Values ActiveSet::newton() const {
  Values step(factor_.features.size());
  factor_.add_newton(step, gradient());
  return step;
}

// Nothing rests on this, since steps in double words follow and check every condition.
bool ActiveSet::hurry(const Indices& features) {
  const Terms terms = nonzero();
  const Matrix residual = quadratic_.residual(terms, Precision::kPlain);
  const double clear = kClearGain * quadratic_.size(quadratic_.norm, terms);
  const auto look_at = [&](Index j) {
    const double pull =
        quadratic_.rough_entry(residual, j) - point_.coef[j].hi * quadratic_.ridge[j];
    if (!point_.free[j]) sign_[j] = (pull > 0) - (pull < 0);
    excess_[j] = pull - sign_[j] * program_.slope[j];
  };
  std::vector<std::pair<double, Index>> ranked;
  for (Index j : features) {
    if (point_.free[j] || point_.parked[j]) continue;
    look_at(j);
    const double gain = sign_[j] * excess_[j];
    if (gain > clear * quadratic_.norm[j] && point_.can_move(program_, j, sign_[j])) {
      ranked.emplace_back(-gain / quadratic_.spread[j], j);
    }
  }
  if (ranked.empty()) return false;
  std::sort(ranked.begin(), ranked.end());
  std::for_each(factor_.features.begin(), factor_.features.end(), look_at);

  const Index before = factor_.features.size();
  const Index most =
      std::min<Index>({Index(ranked.size()), kCandidates, room_ - Index(factor_.basis.size())});
  for (Index start = 0; start < most; start += kTogether) {
    const Index count = std::min(kTogether, most - start);
    Indices listed = factor_.features;
    for (Index l = 0; l < count; ++l) listed.push_back(ranked[start + l].second);
    Several<Values> curvatures = quadratic_.rough_curvatures(listed, count);
    for (Index l = 0; l < count; ++l) {
      const Index j = ranked[start + l].second, place = factor_.features.size();
      factor_.append(j);
      const Direction direction = factor_.propose_roughly(quadratic_, curvatures[l]);
      // Newton's step on the others must leave it pulled.
      const double gain = sign_[j] * inner(direction.step, gradient());
      point_.free[j] = direction.rough && gain > clear * quadratic_.norm[j];
      if (point_.free[j]) {
        factor_.admit(direction);
        continue;
      }
      factor_.drop(place);
      for (Index m = l; m < count; ++m) curvatures[m].erase(curvatures[m].begin() + place);
    }
  }
  if (Index(factor_.features.size()) == before) return false;
  descend();
  return true;
}

// Takes Newton's steps until one is whole. A part of one leaves the rest of the gradient, so the
// next needs no new look at the data.
void ActiveSet::descend() {
  for (double length = 0; length < 1;) {
    length = move(tableau_.completed(factor_.features, newton()));
    for (Index j : factor_.features) excess_[j] *= 1 - length;
  }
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
  if (needed && move(step) < 1) misfit_ = INFINITY;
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

// Takes a step of the free features as far as the first kink, and returns the part of it taken.
double ActiveSet::move(const std::vector<DoubleWord>& step) {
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
  if (leaving < 0) return 1;
  const Index j = freed[leaving];
  factor_.hold(leaving, tableau_);
  point_.coef[j] = {stop};
  held_at_zero_ &= stop == 0;
  point_.free[j] = false;
  std::fill(point_.parked.begin(), point_.parked.end(), false);
  return length;
}

}  // namespace linreg::constrained
