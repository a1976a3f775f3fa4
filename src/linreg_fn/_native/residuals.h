// Passes over the rows that form columns Z in double words, where they nearly cancel. Each is the
// combination of the terms in a row of `combinations`, and the last k also have their output added.
#pragma once

#include "design.h"

namespace linreg {

// ZᵀWZ, laid out as a `Gram` is: the rows of the columns that have no output, then the diagonal.
Matrix residual_gram(const Design& design, Block combinations, const Threads& threads);

// For the k residuals: a row for each, with its products with the terms, and then its square.
Matrix residual_gradient(const Design& design, Block combinations, const Threads& threads);

// An entry of either is off by about this much, relative to the norms of its two columns: a few
// squared roundoffs from each run of `dot`, and a random walk of them along the blocks.
double residual_noise(const Design& design);

}  // namespace linreg
