// Passes over the rows that form Z = A·Vᵀ in double words, for combinations V of the columns that
// nearly cancel.
#pragma once

#include "design.h"

namespace linreg {

// ZᵀWZ.
Matrix residual_gram(const Design& design, Block combinations, const Threads& threads);

// ZᵀWA, where row o of V is y's column o less its fit. In that column, row o holds ‖zₒ‖² instead.
Matrix residual_gradient(const Design& design, Block combinations, const Threads& threads);

// An entry of either is off by about this much, relative to the norms of its two columns: a few
// squared roundoffs from each run of `dot`, and a random walk of them along the blocks.
double residual_noise(const Design& design);

}  // namespace linreg
