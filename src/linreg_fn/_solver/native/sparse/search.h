// The search for the free features of a lasso or a bounded fit.
#pragma once

#include "kernel.h"

// The data as `Quadratic` takes it, the fields of Python's `Program`, and a feasible start; then
// the fields of its `Point`. The options are the intercept, the factor's room, and the limit on
// steps.
#define LINREG_SEARCH                                               \
  "f(n,c) f(n,c)? f(n)? f(p) f(m,p) f(p) f(p) f(q,p) f(q) f(p) -> " \
  "f(m,p) f(m) f(m) f(m,p) f(m,q) f(m,q) b(m,p) b(m,p) f(m) i(m)"

namespace linreg::sparse {

void search(const Call& call);

}  // namespace linreg::sparse
