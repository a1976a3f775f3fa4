// What the noise of the sums can do to a solution. Every quantity is for columns scaled to norm 1.
#pragma once

#include "cholesky.h"

namespace linreg {

// The sizes |Dⱼ·wⱼ| of one row of coefficients.
struct TermSizes {
  double largest = 0, sum = 0;
  double least = INFINITY;  // Among the estimable.

  TermSizes(const Problem& problem, const std::vector<Solution::Column>& columns, Block row) {
    for (Index j = problem.first_term(); j <= problem.p; ++j) {
      const double size = std::abs(row(0, j)) * columns[j].norm;
      largest = std::max(largest, size);
      sum += size;
      if (columns[j].estimable) least = std::min(least, size);
    }
  }
};

// The diagonal of G⁻¹ is the inflation, so |G⁻¹(i, j)| ≤ sᵢ·sⱼ for its roots s.
struct Sensitivity {
  double largest = 0, total = 0;  // Of s.
  double noise;

  explicit Sensitivity(const Factor& factor) : noise(factor.noise) {
    for (Index j : factor.basis) {
      const double root = std::sqrt(factor.inflation(0, j));
      largest = std::max(largest, root);
      total += root;
    }
  }

  // A bound on ‖G⁻¹g‖∞ / ‖g‖∞.
  double amplification() const { return largest * total; }

  // The factor is exact for some G + E with |E| ≤ noise. Solving with it gives ŵ, where
  // ŵ − w = −(G + E)⁻¹Ew. In the 1-norm, the map from w to that error is at most this.
  double contraction() const { return noise * total * total; }

  // So ‖ŵ − w‖∞ ≤ amplification·noise·‖w‖₁, and ‖w‖₁ ≤ ‖ŵ‖₁/(1 − contraction). With y as one more
  // column of coefficient 1, `sum` is ‖ŵ‖₁ + ‖y‖.
  double solve_error(double sum) const {
    return contraction() < 0.5 ? amplification() * noise * sum / (1 - contraction()) : INFINITY;
  }
};

// The relative error that is allowed in rss, standard errors and derivatives before another pass
// is spent on them: a third of their digits, or in a small problem one.
inline double statistics_tolerance(const Problem& problem) {
  return problem.small ? 10 * problem.eps : std::cbrt(problem.eps * problem.eps);
}

// The error that is allowed in a term: a tenth of the contract's, or in a small problem so little
// that the least term has all its digits.
inline double wanted_error(const Problem& problem, const TermSizes& terms, double y_norm) {
  const double contract = 10 * problem.eps * std::max(terms.largest, y_norm);
  return problem.small ? std::min(contract, problem.eps / 4 * terms.least) : contract;
}

}  // namespace linreg
