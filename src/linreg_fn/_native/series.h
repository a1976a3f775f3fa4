// The kernel of `fit_gls`. It computes what its twin in `_estimators/autoregression.py` does.
#pragma once

#include "kernel.h"

#define LINREG_FILTER_SERIES "z:f(n,c) origin:f(c) steps:f(o,m) -> values:f(n,c) size:f(c)"

namespace linreg {

void filter_series(const Call& call);

}  // namespace linreg
