// What a solution says of its data, beside the coefficients.
#pragma once

#include "cholesky.h"

namespace linreg {

// A solution with the weight sum, and each column's mean, centred squares and norm.
Solution describe_columns(const Problem& problem, const Products& products);

// Sets the explained and the total sum of squares of each output, from `coef` and `rss`.
void explain(const Problem& problem, const Products& products, Solution& solution,
             const Threads& threads);

// An estimate of the condition number of the centred, unit-scaled features, which have full rank.
double estimate_condition(const Problem& problem, const Products& products,
                          const Solution& solution);

}  // namespace linreg
