// The kernels of fixed effects. Each computes what its namesake in `_estimators/panel` does in JAX.
#pragma once

#include "kernel.h"

#define LINREG_CONNECTED_SETS \
  "first.codes:i(n) second.codes:i(n) live:b(n) -> of_first:i(a) of_second:i(b)"

// `levels` numbers those of all the ways together, and the first way has `eliminated` of them.
#define LINREG_SOLVE_DUMMIES                                                       \
  "a:f(n,k) weights:f(n) dummies.levels:i(q,n) load:f(l,k) dummies.eliminated -> " \
  "transposed_residual:f(k,n) effects:f(l,k) norm:f(k) residual_norm:f(k) error:f(k)"

namespace linreg::panel {

void connected_sets(const Call& call);
void solve_dummies(const Call& call);

}  // namespace linreg::panel
