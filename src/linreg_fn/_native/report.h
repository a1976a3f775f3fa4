// From the solver's units and precision to the caller's arrays.
#pragma once

#include "design.h"
#include "problem.h"

// The arrays of Python's `Fit`. The caller says what the whitener's m is.
#define LINREG_FIT_FIELDS(X)                          \
  X(kCoef, "coef:f", "p,k")                           \
  X(kIntercept, "intercept:f", "k")                   \
  X(kRss, "rss:f", "k")                               \
  X(kNObs, "n_obs:f", "")                             \
  X(kRank, "rank:i", "")                              \
  X(kEstimable, "estimable:b", "p")                   \
  X(kInterceptEstimable, "intercept_estimable:b", "") \
  X(kCondition, "condition:f", "")                    \
  X(kErrorBound, "error_bound:f", "")                 \
  X(kStatus, "status:i", "")                          \
  X(kXMean, "x_mean:f", "p")                          \
  X(kYMean, "y_mean:f", "k")                          \
  X(kXNorm, "x_norm:f", "p")                          \
  X(kYNorm, "y_norm:f", "k")                          \
  X(kExplainedNorm, "explained_norm:f", "k")          \
  X(kResidualNorm, "residual_norm:f", "k")            \
  X(kWeightSum, "weight_sum:f", "")                   \
  X(kLogWeightSum, "log_weight_sum:f", "")            \
  X(kEffectiveRows, "effective_rows:f", "")           \
  X(kMeanDecay, "mean_decay:f", "")                   \
  X(kWhitener, "whitener:f", "m,p")                   \
  X(kNullVector, "null_vector:f", "p")                \
  X(kWeighted, "weighted:b", "")                      \
  X(kPenalised, "penalised:b", "")                    \
  X(kColumns, "columns:b", "p")                       \
  X(kAbsorbed, "absorbed:i", "")

#define LINREG_ENUMERATOR(field, name, axes) field,
#define LINREG_OF_ONE(field, name, axes) " " name "(" axes ")"
#define LINREG_OF_EACH(field, name, axes) " " name "(g," axes ")"

// For signatures: the results of one fit, and of g fits.
#define LINREG_FIT LINREG_FIT_FIELDS(LINREG_OF_ONE)
#define LINREG_FITS LINREG_FIT_FIELDS(LINREG_OF_EACH)

namespace linreg {

enum Field { LINREG_FIT_FIELDS(LINREG_ENUMERATOR) kFields };

// The columns of x that `mask` keeps, or all p if it is absent.
std::vector<Index> kept_features(const Array& mask, Index p);

// The problem of those features, with the ridge in the caller's units. `ridge` may be absent, or
// have one value for them all.
Problem read_problem(const std::vector<Index>& features, Index k, Index n_obs, const Array& ridge,
                     bool intercept, Type type);

// Whether no ridge is negative, infinite or NaN.
bool valid_ridge(const Problem& problem);

// Writes all kFields `results`. Feature j of the problem is their column features[j]. A solution
// that has only a status gives zeros if that is kEmpty, and otherwise NaN. `bounds`, if present,
// gets the error bound of each output.
void report(const Problem& problem, const Solution& solution, const std::vector<Index>& features,
            const std::vector<int>& exponents, const Census& census, const Array* results,
            const Array& bounds = {});

// Writes the (n, p) pseudoinverse and the (n, k) residual in the same way.
void report_wide(const Problem& problem, const Solution& solution,
                 const std::vector<Index>& features, const std::vector<int>& exponents,
                 const Array& pseudoinverse, const Array& residual);

}  // namespace linreg
