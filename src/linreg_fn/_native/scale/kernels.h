// The kernels for sums, groups and windows.
#pragma once

#include "design.h"

// For signatures: the values of Python's `Sums`. The words have a row for each term, and one more.
#define LINREG_SUMS(of, of_census)                                           \
  of "words:f(3,r,c) " of "exponent:i(c) " of_census "count:u(2) " of_census \
     "totals:f(3,2) " of_census "decay_exponent:i() " of_census "marks:i() " of "cutoff:f() "
#define LINREG_SUMS_OF(name) LINREG_SUMS(name ".", name ".census.")

// What groups and windows take before the rows of each member.
#define LINREG_MEMBERS LINREG_ROWS "ridge:f(l)? min_rows:i() intercept keep_empty "

namespace linreg::scale {

enum MembersField { kRidge = kRowsFields, kMinRows, kMembersFields };

// In those that read rows, a masked column must hold zeros.
void sum_rows(const Call& call);
void sum_sparse_rows(const Call& call);
void add_sums(const Call& call);
void discount_sums(const Call& call);
void solve_sums(const Call& call);
void solve_groups(const Call& call);
void solve_windows(const Call& call);

}  // namespace linreg::scale
