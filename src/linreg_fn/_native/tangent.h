// The kernel of the derivative rule. It computes what its twin in `_solver/tall_ridge.py` does.
#pragma once

#include "kernel.h"

#define LINREG_REFINE_TANGENT                                                                 \
  "system.x:f(n,p) system.rows:b(n) system.scale:f(p) system.weights:f(n) system.ridge:f(q) " \
  "system.whitener:f(q,q) system.needed:b() g:f(q,k) a:f(n,k) b:f(n,k) "                      \
  "-> u:f(q,k) s:f(n,k) e:f(n,k)"

namespace linreg {

void refine_tangent(const Call& call);

}  // namespace linreg
