#include "constrained/repair.h"

#include <utility>

namespace linreg::constrained {
namespace {

constexpr double kDrift = 4;

}  // namespace

Ledger::Ledger(const Program& program, const Point& point, double eps, Tableau& tableau)
    : program_(program),
      point_(point),
      eps_(eps),
      tableau_(tableau),
      sizes_(tableau.q),
      forgiven_(tableau.q),
      shortfall_(tableau.q),
      noise_(tableau.q) {}

// Only an elimination at the present sizes leaves over the rows that can best bear a debt. So there
// is one before any verdict, and before a row is forgiven more than its own rounding.
Repair Ledger::repair(bool stuck) {
  strained_ |= stuck;
  measure();
  const bool lenient = std::exchange(strained_, false);
  tableau_.update(sizes_);
  for (bool renewed = false;; renewed = true) {
    Repair repair{owed()};
    bool bearable = true, unmet = false, pays = false;
    for (Index i = 0; i < tableau_.q; ++i) {
      const double unpaid = repair.owed[i].hi;
      pays |= !tableau_.left_over(i) && unpaid != 0;
      if (!tableau_.left_over(i) || unpaid == 0) continue;
      const double share = std::abs(forgiven_[i].hi + unpaid) / (eps_ * sizes_[i]);
      unmet |= is_unmet(i, unpaid);
      if (is_unmet(i, unpaid) && !(lenient && tableau_.never_solved(i) && share <= kRounding)) {
        tableau_.refine(i);
        repair.helper = helper(i, unpaid > 0 ? 1 : -1, stuck);
        if (repair.helper >= 0) return repair;
      }
      bearable &= tableau_.never_solved(i) && share <= 1;
    }
    if (!bearable && !renewed) {
      tableau_.eliminate(sizes_);
      continue;
    }
    strained_ = unmet && pays;
    if (!bearable) repair.conflict = conflict(repair.owed);
    for (Index i = 0; i < tableau_.q; ++i) {
      if (tableau_.left_over(i)) forgiven_[i] = forgiven_[i] + repair.owed[i];
    }
    return repair;
  }
}

bool Ledger::renew_tableau() {
  if (!tableau_.pivoted_since_elimination()) return false;
  tableau_.eliminate(sizes_);
  return true;
}

double Ledger::doubt(Index i) const {
  const double blur = tableau_.blurred[i] ? kRounding * eps_ * gain(i, sizes_) : 0;
  return gain(i, noise_) + gain(i, magnitudes(high_words(forgiven_))) + blur;
}

void Ledger::measure() {
  const Values sizes = sizes_at(high_words(point_.coef));
  for (Index i = 0; i < tableau_.q; ++i) {
    const bool shrunk = kDrift * sizes[i] < sizes_[i];
    if (shrunk) forgiven_[i] = {};
    if (shrunk || sizes[i] > kDrift * sizes_[i]) sizes_[i] = sizes[i];
    noise_[i] = (kRounding + tableau_.p) * 4 * kRoundoff * kRoundoff * sizes[i];
    const DoubleWord missed = point_.shortfall(program_, i);
    if (strained_ && std::abs(missed.hi) <= kRounding * eps_ * sizes[i]) forgiven_[i] = missed;
    shortfall_[i] = missed - forgiven_[i];
  }
}

std::vector<DoubleWord> Ledger::owed() const {
  std::vector<DoubleWord> sums(tableau_.q);
  Values terms(tableau_.q);
  for (Index k = 0; k < tableau_.q; ++k) {
    for (Index i = 0; std::abs(shortfall_[k].hi) > noise_[k] && i < tableau_.q; ++i) {
      const DoubleWord term = tableau_.inverse(i, k) * shortfall_[k];
      sums[i] = sums[i] + term;
      terms[i] += std::abs(term.hi);
    }
  }
  for (Index i = 0; i < tableau_.q; ++i) {
    const bool waits = tableau_.left_over(i) && std::abs(sums[i].hi) <= kRounding * eps_ * terms[i];
    sums[i] = waits ? DoubleWord{} : unless_cancelled(sums[i], terms[i]);
  }
  return sums;
}

Index Ledger::helper(Index i, double side, bool stuck) const {
  Index best = -1;
  double most = 0;
  for (Index j = 0; j < tableau_.p; ++j) {
    const double push = side * tableau_.solved(i, j).hi;
    if (point_.free[j] || !(std::abs(push) > most) || !point_.can_move(program_, j, push)) continue;
    if (stuck) return j;
    best = j, most = std::abs(push);
  }
  return best;
}

Index Ledger::conflict(const std::vector<DoubleWord>& owed) const {
  Values reached = magnitudes(high_words(point_.coef));
  for (Index i = 0; i < tableau_.q; ++i) {
    if (!tableau_.left_over(i)) reached[tableau_.basic[i]] += std::abs(owed[i].hi);
  }
  const Values sizes = sizes_at(reached);
  for (Index i = 0; i < tableau_.q; ++i) {
    if (!tableau_.left_over(i) || !is_unmet(i, owed[i].hi)) continue;
    double debt = owed[i].hi;
    for (Index k = 0; k < tableau_.q; ++k) debt += tableau_.inverse(i, k).hi * forgiven_[k].hi;
    if (std::copysign(1, owed[i].hi) * debt > kRounding * eps_ * gain(i, sizes)) return i;
  }
  return -1;
}

double Ledger::gain(Index i, const Values& values) const {
  double sum = 0;
  for (Index k = 0; k < tableau_.q; ++k) sum += std::abs(tableau_.inverse(i, k).hi) * values[k];
  return sum;
}

Values Ledger::sizes_at(const Values& coef) const {
  Values sizes = magnitudes(program_.target);
  for (Index i = 0; i < tableau_.q; ++i) {
    for (Index j = 0; j < tableau_.p; ++j) sizes[i] += std::abs(program_.matrix[i][j] * coef[j]);
  }
  return sizes;
}

}  // namespace linreg::constrained
