// The normal equations DᵀWD·effects = gradient, solved roughly by block elimination.
//
// D₁ᵀWD₁ is diagonal, so the first way is eliminated by a subtraction of means, M₁. That leaves
// S = D₂ᵀW·M₁·D₂ for the other ways, which conjugate gradients solve. Rows with the same levels act
// in S as one cell, and a level of the first way that has a single cell does not act at all. So a
// product with S visits only the workers who move.
#pragma once

#include "panel/dummies.h"

namespace linreg::panel {

using Values = std::vector<double>;

// The most steps of one solve, as MAX_STEPS in iteration.py.
constexpr Index kMaxSteps = 20'000;
constexpr double kEps = 2 * kRoundoff;

class Elimination {
 public:
  explicit Elimination(const Dummies& dummies);

  // Turns a gradient into effects that leave at most `target` of it, and returns the steps taken.
  Index solve(Values& gradient, double target) const;

 private:
  void sort_rows();
  void merge_cells();
  template <class Ways>
  void multiply(Ways others, const Values& effects, Values& image) const;
  Index conjugate_gradients(Values residual, double target, Values& solution) const;

  // A row of D₂ times the effects of the other ways.
  template <class Ways>
  LINREG_INLINE double row_sum(Ways others, Index cell, const Values& effects) const {
    double sum = effects[levels_[cell * others]];
    for (Index way = 1; way < others; ++way) sum += effects[levels_[cell * others + way]];
    return sum;
  }

  // Adds a cell's term to the sum of each of its levels in the other ways.
  template <class Ways>
  LINREG_INLINE void add_term(Ways others, Index cell, double term, Values& sums) const {
    for (Index way = 0; way < others; ++way) sums[levels_[cell * others + way]] += term;
  }

  const Dummies& dummies_;
  const Index others_;         // The ways after the first.
  std::vector<Index> starts_;  // Level g of the first way has the cells from starts_[g] on.
  std::vector<Index> movers_;  // The levels of the first way that have several.
  Values weights_;             // Of each cell.
  std::vector<int> levels_;    // Each cell's in the other ways, numbered from 0.
};

}  // namespace linreg::panel
