// The weighted matrix of dummies D = [D₁ D₂], where D₁ is the first way. It is never formed.
#pragma once

#include <vector>

#include "panel/lanes.h"

namespace linreg::panel {

// The power of two at or below `a`, kept where its reciprocal is normal too, and 1 for a = 0.
double power_of_two(double a);

// body(count), where the usual count is a constant. A short loop of unknown length takes several
// times as long as its terms.
template <Index Usual, class Body>
auto with_unrolled(Index count, Body body) {
  return count == Usual ? body(std::integral_constant<Index, Usual>()) : body(count);
}

class Dummies {
 public:
  // `levels` is (ways, rows). Those of the first way are below `first`, and all are below `count`.
  Dummies(const Array& levels, const Array& weights, Index first, Index count);

  const Index ways, rows, first, count;

  int level(Index way, Index row) const { return levels_.at<int>(way, row); }

  // Asks the cache for what `by_level` holds for the first way's level of a row that comes soon.
  // That way has the most levels, and unless the rows are sorted by it each look-up would wait.
  template <class T>
  LINREG_INLINE void prefetch(const std::vector<T>& by_level, Index row) const {
    constexpr Index kAhead = 16;
    const T* entry = &by_level[level(0, std::min(row + kAhead, rows - 1))];
    __builtin_prefetch(entry);
    __builtin_prefetch(reinterpret_cast<const char*>(entry + 1) - 1);
  }

  // Weights are multiplied by a power of two that brings the largest near 1.
  double weight(Index row) const { return weights_(row) * per_weight_; }
  double per_weight() const { return per_weight_; }
  // The least live weight over the greatest.
  double evenness() const { return evenness_; }

  // A level's weight, and a sum over its rows as their mean. A level of no weight has mean 0.
  double total(Index level) const { return totals_[level]; }
  template <class T>
  T mean(Index level, T sum) const {
    return total(level) > 0 ? sum / total(level) : T{};
  }

 private:
  const Array levels_;
  const Table weights_;
  double per_weight_, evenness_;
  std::vector<double> totals_;
};

}  // namespace linreg::panel
