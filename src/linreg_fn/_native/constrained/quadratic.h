// The smooth part of the objective, (rss + Σ ridge·coef²)/2, with the intercept eliminated.
#pragma once

#include "constrained/program.h"
#include "design.h"

namespace linreg::constrained {

// The features whose coefficients are not zero, and those. A wide problem has few.
struct Terms {
  Indices features;
  std::vector<DoubleWord> coef;

  explicit Terms(const std::vector<DoubleWord>& all) : Terms(all, first(all.size())) {}
  Terms(const std::vector<DoubleWord>& all, const Indices& listed);
  Terms(const Indices& listed, const Values& step);
};

// A product with the Hessian comes in two halves, so that a wide problem pays for only the entries
// that it reads. Column p is y.
class Quadratic {
 public:
  // From the words of Python's `Sums`, or from rows. Column j of [1, x, y] is times factor[j].
  Quadratic(const Array& words, double cutoff, const Values& factor, Values ridge, bool intercept);
  Quadratic(Table x, Table y, Table weights, const Values& factor, Values ridge, bool intercept,
            const Threads& threads);

  // The first half: W·r if the problem is wide, and else [x, y]ᵀW·r, where r is the centred
  // x·coef, or y less that.
  Matrix image(const Terms& terms) const;
  Matrix residual(const Terms& terms, Precision precision = Precision::kTwice) const;
  // The second half: the inner product of column j with W·r.
  DoubleWord entry(Block image, Index j) const {
    return wide ? dot(image, columns_.row(1 + j)) : image.get(0, 1 + j);
  }
  double rough_entry(Block image, Index j) const {
    return wide ? inner(image.hi, &columns_(1 + j, 0), n) : image(0, 1 + j);
  }

  // Feature j's negative gradient at `coef`.
  DoubleWord descent(Block residual, const std::vector<DoubleWord>& coef, Index j) const {
    return entry(residual, j) - coef[j] * ridge[j];
  }
  // The Hessian's columns for the last `count` of `features`, in their rows and in plain precision.
  Several<Values> rough_curvatures(const Indices& features, Index count) const;
  double rss(Block residual, const Terms& terms) const;
  DoubleWord intercept(const Terms& terms) const { return mean_[p] - mean_of(terms); }
  // ‖y‖ + Σ ‖xⱼ‖·|coefⱼ| by the given norms.
  double size(const Values& norms, const Terms& terms) const;
  // A bound on the rounding of each listed feature's `descent`.
  Values noise(const Terms& terms, const Indices& features) const;
  // For a wide problem: column j of the centred √weight·x, and √W·r from W·r.
  Values centred_column(Index j) const;
  Values rooted(Block image) const;

  const bool wide;
  const Index p, n;
  const double eps;         // Of the caller's data.
  const double resolution;  // The part of a column's norm that may be noise: eps, or the cutoff.
  const Values ridge;
  Values spread, norm;  // Of each column with its ridge row, after centring and before.

 private:
  Quadratic(bool wide, Index n, Type type, double cutoff, Values ridge);
  void centre(Index j, Block ones, DoubleWord total);
  Matrix weighted(Matrix sum, DoubleWord mean) const;
  void add_terms(Block sum, const Terms& terms, double sign) const;
  DoubleWord mean_of(const Terms& terms) const;

  Matrix columns_;  // Row 1 + j: column j of the rows, or of the centred Gram matrix.
  Matrix weights_;
  Values roots_;  // Of the weights.
  std::vector<DoubleWord> mean_;
};

}  // namespace linreg::constrained
