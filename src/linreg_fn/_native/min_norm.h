// The solution of least norm in the caller's units, where the data allow many.
#pragma once

#include "cholesky.h"

namespace linreg {

// mantissa·2^exponent. Units that differ by more than the range of a double still compare.
struct Cost {
  double mantissa;
  int exponent;

  // value / 4^unit, for a positive value.
  static Cost of(double value, int unit = 0) {
    return {scaled(value, -std::ilogb(value)), std::ilogb(value) - 2 * unit};
  }
};

// So much cheaper than any other that it is as if it cost nothing.
constexpr Cost kNoCost{1, -(1 << 20)};

// What the square of term j costs, where the data leave a choice. That is its ridge, however small.
// The features without one are free beside those, and count in the caller's units. The intercept is
// free beside them all.
Cost cost_of(const Problem& problem, const std::vector<int>& exponents, Index j);

// An unknown of `minimum_norm`, and the norm of its column.
struct Unknown {
  Cost cost;
  double norm;
};

// Elimination in double words keeps this much of a column, with room for its growth.
constexpr double kEliminationNoise = 1e-29;

struct Shortest {
  Matrix solutions;
  std::vector<Index> pivots;  // The cheapest unknowns that meet the equations alone.
};

// For each row z of `targets`, the w with c·w = z that has the least Σ costⱼ·wⱼ², as a row. The
// rows of c must be independent. Its columns are known to within `noise` of their norms.
Shortest minimum_norm(Matrix c, const std::vector<Unknown>& unknowns, Block targets, double noise,
                      const Threads& threads);

// The factor's inverse, and what the data leave undetermined.
struct Inverse {
  Matrix basic;   // F, with (G + ridge)⁻¹ = FᵀF on the basis, and zeros in the other columns.
  Matrix lifted;  // If deficient: each row of F as the equivalent coefficients of least norm.
  Matrix fitted;  // F·Aᵀy, with a column for each output.
  // For relations among columns of norm 1: the largest sum of their entries' magnitudes, and the
  // largest sum, for one pivot, of those that were taken for noise.
  double growth = 1, dropped = 0;

  const Block& whitener() const { return lifted.hi ? lifted : basic; }
};

// Takes the factor's rows, and sets `estimable` and `null_vector` of the columns.
Inverse invert(const Problem& problem, const Products& products, const std::vector<int>& exponents,
               Factor& factor, std::vector<Solution::Column>& columns, const Threads& threads);

// If an entry that was taken for noise is real, its term is off by that share of the largest exact
// term, which may be a few times ours.
void add_dropped_error(const Problem& problem, double dropped, Solution& solution);

}  // namespace linreg
