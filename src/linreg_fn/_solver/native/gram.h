// Step 1: the Gram matrix G = AᵀWA of A = [1, x, y], in one pass.
#pragma once

#include "design.h"

namespace linreg {

struct Gram {
  Matrix sums;                 // Symmetric. Entry (i, j) stands for itself times 2^(eᵢ + eⱼ),
  std::vector<int> exponents;  // with these e.
  double noise = 0;            // The error of entry (i, j) is at most noise·√(Gᵢᵢ·Gⱼⱼ).
  bool finite = true;          // Whether every live row was.
};

// Rows that are summed in registers. Fewer cost time, and in double words they give less noise.
constexpr Index kBlockRows = 128;

// The weights must be valid. Columns that would leave the range get exponents, in `design` too.
Gram sum_gram(Design& design, Precision precision, const Threads& threads = {},
              Index block_rows = kBlockRows);

}  // namespace linreg
