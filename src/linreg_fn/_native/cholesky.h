// Step 2: the Cholesky factor R of G + ridge, with its inverse, and the rank.
#pragma once

#include "problem.h"
#include "products.h"

namespace linreg {

// After some pivots, the columns of the basis no longer need their entries of R, and the others
// have none of F = R⁻ᵀ. So one matrix holds both, and the same row operations make both.
struct Factor {
  std::vector<Index> basis;  // The pivots, in order.
  Matrix rows;               // A row for each: F in the basis's columns, and R in the others.
  Matrix squares;            // One row: the squared norm of each column, with its ridge.
  Matrix leftover;   // One row: what the basis leaves of that. The Schur complement's diagonal.
  Matrix inflation;  // One row: in the basis, squares/(what all its other columns leave).
  Matrix basic;      // One row: 1 in the basis, and 0 outside it.
  double noise;      // RᵀR is as near to G as `Products::noise` says, with this.
  bool resummed = false;  // Whether small leftovers were summed from the rows.

  Index rank() const { return basis.size(); }
  double largest_inflation() const;
};

// Takes the columns from `first` to `end` in order, in the precision of `gram` and mostly by matrix
// products. `squares` is one row with the diagonal to use. It stops at a pivot that is not
// positive.
Factor factor_in_order(Block gram, Block squares, Index first, Index end, double noise,
                       const Threads& threads);

// Takes the ones column, then always the one that the basis explains least, in double words.
Factor factor_with_pivoting(const Problem& problem, const Products& products,
                            const Threads& threads);

// One row: the diagonal of G + ridge.
Matrix penalised_diagonal(const Problem& problem, const Products& products);

// The columns `rest` in terms of the basis: k = R₁₁⁻¹R₁₂.
Relations relate(const Factor& factor, std::vector<Index> rest, const Threads& threads);

}  // namespace linreg
