// The search for the free features of a lasso or a bounded fit.
#pragma once

#include "kernel.h"

// The arguments of a search and the fields of Python's `Point`. `start` is within the bounds.
#define LINREG_SEARCH(data)                                                           \
  "scaled.factor:f(c) program.ridge:f(p) program.slope:f(m,p) program.lower:f(p) "    \
  "program.upper:f(p) program.matrix:f(q,p) program.target:f(q) start:f(p) " data     \
  " intercept room most_steps -> coef:f(m,p) intercept:f(m) rss:f(m) descent:f(m,p) " \
  "multipliers:f(m,q) sensitivity:f(m,p) free:b(m,p) parked:b(m,p) change:f(m) "      \
  "amplification:f(m) outcome:i(m)"
#define LINREG_SEARCH_SUMS LINREG_SEARCH("scaled.data.words:f(3,c,c) scaled.data.cutoff:f()")
#define LINREG_SEARCH_ROWS \
  LINREG_SEARCH("scaled.data.x:f(n,p) scaled.data.y:f(n,1) scaled.data.weights:f(n)")

namespace linreg::constrained {

// The norm of each column of √weight·x.
void column_norms(const Call& call);
void search_sums(const Call& call);
void search_rows(const Call& call);

}  // namespace linreg::constrained
