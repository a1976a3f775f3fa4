// Step 1: the Gram matrix G = AᵀWA of A = [1, x, y], in one pass.
#pragma once

#include "design.h"

namespace linreg {

// No fit needs the product of two different outputs. So, as in Python's `Sums`, the rows of `sums`
// are those of the 1 + p terms, and then the diagonal.
struct Gram {
  Matrix sums;                 // Entry (i, j) of G stands for itself times 2^(eᵢ + eⱼ),
  std::vector<int> exponents;  // with these e.
  double noise = 0;            // The error of entry (i, j) is at most noise·√(Gᵢᵢ·Gⱼⱼ).
  bool finite = true;          // Whether every live row was.

  Block diagonal() const { return sums.row(sums.rows - 1); }
};

// Rows that are summed in registers. Fewer cost time, and in double words they give less noise.
constexpr Index kBlockRows = 128;

// The weights must be valid. Columns that would leave the range get exponents, in `design` too.
Gram sum_gram(Design& design, Precision precision, const Threads& threads = {},
              Index block_rows = kBlockRows);

// The same, as a part of the sums of all the features, which the design's `sharers` take once.
Gram shared_gram(Design& design, Precision precision, const Threads& threads);

}  // namespace linreg
