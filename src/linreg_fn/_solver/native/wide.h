// Problems with fewer rows than features, in O(n²p) time and O(np) memory.
#pragma once

#include <optional>

#include "problem.h"
#include "products.h"

namespace linreg {

// As `solve_rows`.
Solution solve_wide(Problem& problem, Design& design, bool pseudoinverse, const Threads& threads);

// The quick way, through the Gram matrix of the rows. That loses small columns beside large ones,
// so it gives nothing unless its error bound meets the contract. Its units must be the caller's.
std::optional<Solution> solve_dual(const Problem& problem, const RowProducts& products,
                                   bool pseudoinverse, const Threads& threads);

}  // namespace linreg
