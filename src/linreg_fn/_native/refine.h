// Step 3: iterative refinement, w += G⁻¹(AᵀW(y − Aw) − ridge·w), with residuals in double words.
#pragma once

#include "bounds.h"
#include "min_norm.h"

namespace linreg {

// Improves `coef`, and replaces `rss` and `error` of each output.
void refine(const Problem& problem, const Design& design, const Inverse& inverse,
            const Sensitivity& sensitivity, Solution& solution, const Threads& threads);

// Σ ridgeⱼ·wⱼ² for one row of coefficients.
DoubleWord penalty(const Problem& problem, Block row);

}  // namespace linreg
