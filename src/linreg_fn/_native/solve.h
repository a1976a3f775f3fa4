// The normal equation, summed and factored in twice the precision. portable/solve.py is its
// specification.
#pragma once

#include "cholesky.h"
#include "gram.h"

namespace linreg {

// Each of these takes `problem.ridge` in the caller's units. They return it, and the solution, in
// those of the exponents that they leave in `design` or `gram`.

// From rows with valid weights, of which some are live. `pseudoinverse` asks for the fields that
// derivatives need in a wide problem with a ridge.
Solution solve_rows(Problem& problem, Design& design, bool pseudoinverse, const Threads& threads);

// From a Gram matrix in double words, without its rows. It takes the matrix.
Solution solve_gram(Problem& problem, Gram& gram, const Threads& threads = {});

// Steps 2 and 3 from a factor, in the solver's units. Without a design there is no refinement.
Solution solve_factored(const Problem& problem, const Products& products, Factor factor,
                        const std::vector<int>& exponents, const Design* design,
                        const Threads& threads);

// Moves the ridge into the solver's units. It first raises the exponent of each column whose
// ridge would be out of range, and returns by how much. That is empty if none needed it.
std::vector<int> scale_ridge(Problem& problem, std::vector<int>& exponents);

inline Solution unsolved(Status status) {
  Solution solution;
  solution.status = status;
  return solution;
}

}  // namespace linreg
