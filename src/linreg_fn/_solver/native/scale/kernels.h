// The kernels for summaries, groups and windows. _scale/native.py calls them.
#pragma once

#include "kernel.h"

// The fields of Python's `Sums`.
#define LINREG_SUMS "f(3,d,d) i(d) u(2) f(2) f()"

// LINREG_SOLUTION, for each of g members.
#define LINREG_SOLUTIONS                                                 \
  "f(g,p,k) f(g,k) f(g,k) f(g) i(g) b(g,p) b(g) f(g) f(g) i(g) "         \
  "f(g,p) f(g,k) f(g,p) f(g,k) f(g,k) f(g,k) f(g) f(g) f(g,p,p) f(g,p) " \
  "b(g) b(g,p) i(g)"

namespace linreg::scale {

void sum_rows(const Call& call);       // x, y, weights.
void add_sums(const Call& call);       // Two sums.
void discount_sums(const Call& call);  // Sums and a factor.
void solve_sums(const Call& call);     // Sums, ridge, mask. The option is `intercept`.

// Both take x, y, weights and ridge first, and the options `intercept` and `min_rows`.
void solve_groups(const Call& call);   // Then each row's code.
void solve_windows(const Call& call);  // Then the fields of Python's `Windows`.

}  // namespace linreg::scale
