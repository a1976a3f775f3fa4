// The kernel of Newton's method. It computes what its twin in `_estimators/losses/problem.py` does.
#pragma once

#include "kernel.h"

#define LINREG_CENTRED_PRODUCT "x:f(n,p) origin:f(p) coef:f(p,k) -> transposed:f(k,n)"

namespace linreg {

void centred_product(const Call& call);

}  // namespace linreg
