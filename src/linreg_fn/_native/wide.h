// Problems with fewer live rows than terms, in O(n²p) time and O(np) memory.
#pragma once

#include <optional>

#include "problem.h"
#include "products.h"

namespace linreg {

// As `solve_rows`.
Solution solve_wide(Problem& problem, Design& design, bool pseudoinverse, const Threads& threads);

// A deficient factor of G + ridge has no pivot for a ridge that is lost in the rounding of its
// column, though that ridge still decides the coefficient. This mends the `coef` of its solution,
// in a problem of any shape: the data have fewer independent rows than terms, and so are wide.
void restore_lost_ridge(const Problem& problem, const Products& products,
                        const std::vector<int>& exponents, Solution& solution,
                        const Threads& threads);

// The quick way, through the Gram matrix of the rows. That loses small columns beside large ones,
// so it gives nothing unless its error bound meets the contract. Its units must be the caller's.
std::optional<Solution> solve_dual(const Problem& problem, const RowProducts& products,
                                   bool pseudoinverse, const Threads& threads);

}  // namespace linreg
