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
  Dummies(const Array& levels, const Array& weights, Index first, Index count,
          const Threads& threads);

  const Index ways, rows, first, count;

  // Into how many tasks to cut a sum of so many terms over the levels of the other ways. The data
  // alone decide, so the bits are the same on any threads.
  Index pieces_for(Index terms) const;

  int level(Index way, Index row) const { return levels_.at<int>(way, row); }

  // Asks the cache for what `by_level` holds for the first way's level of a row that comes soon.
  // That way has the most levels, and where its rows are scattered each look-up would wait.
  template <class T>
  LINREG_INLINE void prefetch(const std::vector<T>& by_level, Index row) const {
    constexpr Index kAhead = 16;
    if (!scattered_) return;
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

  // sums = Dᵀ·terms, not normalised. `term(ways, row, weight, total)` gives that of a live row, and
  // may add to a total, which is returned.
  template <class T, class Term>
  T sum_rows(std::vector<Words<T>>& sums, const Threads& threads, Term term) const {
    const Index pieces = cuts_.size() - 1, others = count - first;
    sums.assign(first + pieces * others, {});
    std::vector<T> totals(pieces);
    parallel_for(threads, pieces, [&](Index piece) {
      totals[piece] = with_unrolled<2>(ways, [&](auto ways) {
        T total{};
        for (Index i = cuts_[piece], end = cuts_[piece + 1]; i < end; ++i) {
          const double own = weight(i);
          if (!(own > 0)) continue;
          prefetch(sums, i);
          const Words<T> each = term(ways, i, own, total);
          accumulate(sums[level(0, i)], each);
          for (Index way = 1; way < ways; ++way) {
            accumulate(sums[piece * others + level(way, i)], each);
          }
        }
        return total;
      });
    });
    for (Index piece = 1; piece < pieces; ++piece) {
      for (Index j = first; j < count; ++j) accumulate(sums[j], sums[piece * others + j]);
      totals[0] += totals[piece];
    }
    return totals[0];
  }

 private:
  void check_levels() const;
  void cut_rows();

  const Array levels_;
  const Table weights_;
  double per_weight_, evenness_;
  bool scattered_ = false;  // Whether the rows of some level of the first way lie apart.
  std::vector<double> totals_;
  std::vector<Index> cuts_;  // The bounds of runs of rows that share no level of the first way.
};

}  // namespace linreg::panel
