// The equalities, each solved for one free feature.
//
// Eliminating anew costs q²p. So while the entries are of like size, a change of the free features
// takes single pivots, and a row is refined only when a decision reads it.
#pragma once

#include "constrained/quadratic.h"

namespace linreg::constrained {

// Zero if `value` may be the rounding of double words, summed from `terms`. The factor is eps^1.5.
inline DoubleWord unless_cancelled(DoubleWord value, double terms) {
  return std::abs(value.hi) <= 0x1p-78 * terms ? DoubleWord{} : value;
}

class Tableau {
 public:
  // It reads `free` whenever it is used.
  Tableau(const Quadratic& quadratic, const Program& program, const std::vector<char>& free);

  // From [C, I], for rows whose terms have these sizes.
  void eliminate(const Values& sizes);
  // The same, or some pivots, if the free features have changed.
  void update(const Values& sizes);
  // Makes row i again from its row of E, unless nothing has changed since.
  void refine(Index i);
  // Whether a leftover row has this held feature.
  bool becomes_basic(Index feature);

  // The moves of `features`, the free ones, where those of the basic ones keep the equalities.
  std::vector<DoubleWord> completed(const Indices& features, const Values& step) const;
  // For each of `features`, what the move of this one gains from its own.
  Values follows(const Indices& features, Index feature);
  // These replace an entry for each of `features`, which include the basic ones.
  void reduce(const Indices& features, std::vector<DoubleWord>& gradient) const;
  Values widened(const Indices& features, Values sizes) const;
  // The place of each row's basic feature among `features`, or −1.
  Indices places(const Indices& features) const;

  DoubleWord solved(Index i, Index j) const { return rows_.get(i, j); }
  DoubleWord inverse(Index i, Index k) const { return rows_.get(i, p + k); }
  bool left_over(Index i) const { return basic[i] < 0; }
  // Whether row i has had no basic feature since the elimination. Then it is still equality i.
  bool never_solved(Index i) const { return never_solved_[i]; }
  bool pivoted_since_elimination() const { return pivoted_; }

  const Index p, q;
  Indices basic;  // For each row, or −1.
  std::vector<char> blurred;

 private:
  // The free feature with the largest entry over its norm, or −1, and the logarithm of that.
  std::pair<Index, double> largest(Index i) const;
  double merit(Index i, Index j) const;
  void pivot(Index i, Index j);
  bool entries_are_alike();

  const Quadratic& quadratic_;
  const std::vector<char>& free_;
  Matrix whole_, rows_;  // [C, I] and [K, E].
  std::vector<char> free_then_, refined_, never_solved_;
  double least_ = INFINITY, most_ = 0;  // Of the entries since the elimination.
  bool alike_ = false, pivoted_ = false;
};

}  // namespace linreg::constrained
