// The kernels of fixed effects. Each computes what its namesake in `_estimators/panel` does in JAX.
#pragma once

#include "kernel.h"

namespace linreg::panel {

// (first way's codes, second way's codes, live) -> each way's references.
void connected_sets(const Call& call);

// (a, weights, levels, load) -> (residualᵀ, effects, norm, residual_norm, error), where `levels`
// numbers those of all the ways together. The option is how many of them the first way has.
void solve_dummies(const Call& call);

}  // namespace linreg::panel
