// From the solver's units and precision to the caller's arrays.
#pragma once

#include "problem.h"

// The results of a kernel that returns one solution, in the order of `Field`. The caller says what
// the whitener's m is.
#define LINREG_SOLUTION                            \
  "f(p,k) f(k) f(k) f() i() b(p) b() f() f() i() " \
  "f(p) f(k) f(p) f(k) f(k) f(k) f() f() f(m,p) f(p) b() b(p) i()"

namespace linreg {

// The fields of Python's `Solution`, then those of its `Geometry`.
enum Field {
  kCoef,
  kIntercept,
  kRss,
  kNObs,
  kRank,
  kEstimable,
  kInterceptEstimable,
  kCondition,
  kErrorBound,
  kStatus,
  kXMean,
  kYMean,
  kXNorm,
  kYNorm,
  kExplainedNorm,
  kResidualNorm,
  kWeightSum,
  kLogWeightSum,
  kWhitener,
  kNullVector,
  kPenalised,
  kColumns,
  kAbsorbed,
  kFields
};

// The columns of x that `mask` keeps, or all p if it is absent.
std::vector<Index> kept_features(const Array& mask, Index p);

// The problem of those features, with the ridge in the caller's units. `ridge` may be absent.
Problem read_problem(const std::vector<Index>& features, Index k, Index n_obs, const Array& ridge,
                     bool intercept, Type type);

// Whether no ridge is negative, infinite or NaN.
bool valid_ridge(const Problem& problem);

// Writes all kFields `results`. Feature j of the problem is their column features[j]. A solution
// that has only a status gives zeros if that is kEmpty, and otherwise NaN.
void report(const Problem& problem, const Solution& solution, const std::vector<Index>& features,
            const std::vector<int>& exponents, double log_weight_sum, const Array* results);

// Writes the (n, p) pseudoinverse and the (n, k) residual in the same way.
void report_wide(const Problem& problem, const Solution& solution,
                 const std::vector<Index>& features, const std::vector<int>& exponents,
                 const Array& pseudoinverse, const Array& residual);

}  // namespace linreg
