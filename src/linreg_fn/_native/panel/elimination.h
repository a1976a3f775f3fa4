// The normal equations DᵀWD·effects = gradient, solved roughly by block elimination.
//
// D₁ᵀWD₁ is diagonal, so the first way is eliminated by a subtraction of means, M₁. That leaves
// S = D₂ᵀW·M₁·D₂ for the other ways, which conjugate gradients solve. Rows with the same levels act
// in S as one cell, and a level of the first way that has a single cell does not act at all. So a
// product with S visits only the workers who move.
#pragma once

#include "panel/dummies.h"

namespace linreg::panel {

// The most steps of one solve, as MAX_STEPS in iteration.py.
constexpr Index kMaxSteps = 20'000;
constexpr double kEps = 2 * kRoundoff;

class Elimination {
 public:
  explicit Elimination(const Dummies& dummies);

  // Turns a gradient into effects that leave at most `target` of it, and returns the steps taken.
  template <class T>
  T solve(std::vector<T>& gradient, T target, const Threads& threads) const;

 private:
  template <class Ways>
  void sort_rows(Ways others);
  template <class Ways>
  void merge_cells(Ways others);
  template <class Ways, class T>
  void multiply(Ways others, Index piece, const T* effects, T* image) const;
  template <class T>
  T conjugate_gradients(std::vector<T> residual, T target, std::vector<T>& solution,
                        const Threads& threads) const;

  // A row of D₂ times the effects of the other ways.
  template <class Ways, class T>
  LINREG_INLINE T row_sum(Ways others, Index cell, const T* effects) const {
    T sum = effects[levels_[cell * others]];
    for (Index way = 1; way < others; ++way) sum += effects[levels_[cell * others + way]];
    return sum;
  }

  // Adds a cell's term to the sum of each of its levels in the other ways.
  template <class Ways, class T>
  LINREG_INLINE void add_term(Ways others, Index cell, T term, T* sums) const {
    for (Index way = 0; way < others; ++way) sums[levels_[cell * others + way]] += term;
  }

  const Dummies& dummies_;
  const Index others_;           // The ways after the first.
  std::vector<Index> starts_;    // Level g of the first way has the cells from starts_[g] on.
  std::vector<Index> movers_;    // The levels of the first way that have several.
  Index pieces_ = 1;             // The runs of movers that are tasks of their own in a product.
  std::vector<double> weights_;  // Of each cell.
  std::vector<int> levels_;      // Each cell's in the other ways, numbered from 0.
};

}  // namespace linreg::panel
