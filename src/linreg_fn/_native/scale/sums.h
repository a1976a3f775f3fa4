// The Gram matrix of rows that arrive over time: added to, merged and discounted, but never
// subtracted from. _solver/portable/gram.py is its specification.
#pragma once

#include "gram.h"
#include "scale/aligned.h"

namespace linreg::scale {

// Double words with a third, guard word. Equal terms round one way, so a chain of m sums in two
// words may lose m squared roundoffs. The guard word keeps what they drop.
struct Guarded {
  Vector hi{}, lo{}, guard{};
};

// The exponent of a column of zeros, as in Python. A column that decays to it becomes one.
constexpr int kZeroExponent = -(1 << 14);

// As in Python: sums whose decay has an exponent below this have decayed away.
constexpr int kLeastDecayExponent = kZeroExponent / 4;

// A factor on weights: fraction·4^exponent, with a fraction from 2⁻⁶⁴ to 1. It has two words, since
// a slow decay multiplies by the same one many times.
struct Decay {
  DoubleWord fraction{1};
  int exponent = 0;

  static Decay of_factor(double factor, int power);  // factor·4^power, which is positive.
  static Decay of_halvings(double halvings);
  bool is_one() const { return fraction.hi == 1 && fraction.lo == 0 && exponent == 0; }
};

Decay operator*(const Decay& a, const Decay& b);

// Rows of A = [1, x, y], read one at a time from the caller's arrays.
struct Rows {
  Table x, y, weights;

  static Rows of(const Array* arguments) {
    return {Table(arguments[kX]), Table(arguments[kY]), Table(arguments[kWeights])};
  }
  Index width() const { return 1 + x.columns + y.columns; }
  Rows some(Index start, Index count) const {
    return {x.part(start, 0, count, x.columns), y.part(start, 0, count, y.columns),
            weights.part(start, 0, count, 1)};
  }

  // Writes row i and returns its weight, which is 0 if it is subnormal.
  double read(Index i, double* row) const;
};

// Entry (i, j) of G is its words times 2^(exponents[i] + exponents[j]). An exponent is 0 unless its
// column would leave the safe range, so ordinary data is never scaled.
//
// It keeps the first `full_rows` rows of the upper triangle, and then one row with the rest of the
// diagonal. A fit needs no more than that of the outputs' products with each other.
class Sums {
 public:
  Sums(Index width, Index full_rows);

  Index width, full_rows;
  Aligned<Guarded> words;  // Row by row, from the vector that holds the diagonal.
  std::vector<int> exponents;
  bool unscaled = true;  // Whether every exponent is 0.
  bool valid = true;     // Whether every weight was at least 0, and every live row finite.
  Census census;
  double noise = 0;  // As in `Gram`.

  // Where in `words` entry (i, j) is, for i ≤ j. It is in lane j % kLanes.
  Index slot(Index i, Index j) const {
    const Index row = std::min(i, full_rows), skipped = row / kLanes;
    const Index before = row * vectors() - skipped * (2 * row - (skipped + 1) * kLanes) / 2;
    return before + j / kLanes - skipped;
  }
  Index vectors() const { return (width + kLanes - 1) / kLanes; }
  double diagonal(Index j) const { return words[slot(j, j)].hi[j % kLanes]; }

  bool is_empty() const {
    return !(census.count && diagonal(0) > 0) || census.decay.exponent < kLeastDecayExponent;
  }

  // As `overlap` in _solver/portable/decay.py, and as `without_faded` there for floats of `type`.
  double overlap(Index j) const;
  void clear_faded(Type type);

  // The exponent that brings a column's diagonal entry to [½, 2).
  int natural_exponent(Index j) const;

  void clear();
  void set_to_sum(const Sums& a, const Sums& b);  // `a` may be this one.
  void add(const Sums& other) { set_to_sum(*this, other); }
  void discount(const Decay& decay);

  // `row` is padded with zeros to whole vectors.
  void add_row(const double* row, double weight, const Decay& decay = {});

  // Several times quicker for each row, from about kFewRows on.
  void add_rows(const Rows& rows);
  static constexpr Index kFewRows = 16;

  // Sums `design` in double words, and adds that. `piece` is room for it, of this shape.
  void add_piece(Design& design, Sums& piece, const Threads& threads = {});

  // Makes `hi` and `lo` the nearest double word. Only `add_row` leaves them otherwise.
  void normalise();

  // The same matrix with other exponents.
  void rescale(const std::vector<int>& wanted);

  // Gives an exponent to each column that needs one, and to no other.
  void keep_in_range();

  // The columns that are listed, of which the first `terms` get all their products.
  Gram gram(const std::vector<Index>& columns, Index terms) const;

 private:
  template <class Visit>
  void for_each_pair(const double* values, Visit visit);
  void multiply(const std::vector<double>& factors);  // Each column by its own.
  void add_products(const double* row, double weight);
  void add_extreme_row(const double* row, double weight, const Decay& decay);
};

}  // namespace linreg::scale
