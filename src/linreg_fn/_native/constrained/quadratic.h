// The smooth part of the objective, (rss + Σ ridge·coef²)/2, with the intercept eliminated.
#pragma once

#include "constrained/program.h"
#include "design.h"

namespace linreg::constrained {

// A product with the Hessian comes in two halves, so that a wide problem pays for only the entries
// that it reads. Column p is y.
class Quadratic {
 public:
  // From the words of Python's `Sums`, or from rows. Column j of [1, x, y] is times factor[j].
  Quadratic(const Array& words, double cutoff, const Values& factor, Values ridge, bool intercept);
  Quadratic(Table x, Table y, Table weights, const Values& factor, Values ridge, bool intercept);

  // The first half: W·r if the problem is wide, and else [x, y]ᵀW·r, where r is the centred
  // residual of `coef`, or the centred x·step for a step of the listed features.
  Matrix residual(const std::vector<DoubleWord>& coef) const;
  Matrix image(const Indices& features, const Values& step) const;
  // The second half: the inner product of column j with W·r.
  DoubleWord entry(Block image, Index j) const {
    return wide ? dot(image, columns_.row(1 + j)) : image.get(0, 1 + j);
  }

  // Feature j's negative gradient at `coef`.
  DoubleWord descent(Block residual, const std::vector<DoubleWord>& coef, Index j) const {
    return entry(residual, j) - coef[j] * ridge[j];
  }
  double rss(Block residual, const std::vector<DoubleWord>& coef) const;
  DoubleWord intercept(const std::vector<DoubleWord>& coef) const;
  // ‖y‖ + Σ ‖xⱼ‖·|coefⱼ| by the given norms.
  double size(const Values& norms, const std::vector<DoubleWord>& coef) const;
  // A bound on the rounding of each listed feature's `descent`.
  Values noise(const std::vector<DoubleWord>& coef, const Indices& features) const;
  // Column j of a wide problem's centred √weight·x.
  Values centred_column(Index j) const;

  const bool wide;
  const Index p, n;
  const double eps;         // Of the caller's data.
  const double resolution;  // The part of a column's norm that may be noise: eps, or the cutoff.
  const Values ridge;
  Values spread, norm;  // Of each column with its ridge row, after centring and before.

 private:
  Quadratic(bool wide, Index n, Type type, double cutoff, Values ridge);
  void centre(bool intercept);
  Matrix weighted(Matrix sum, DoubleWord mean) const;

  Matrix columns_;  // Row 1 + j: column j of the rows, or of the centred Gram matrix.
  Matrix weights_;
  std::vector<DoubleWord> mean_;
};

}  // namespace linreg::constrained
