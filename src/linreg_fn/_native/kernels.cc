// The table of kernels, and the one that solves a problem from its rows.
#include "panel/kernels.h"
#include "constrained/search.h"
#include "inference/kernels.h"
#include "losses.h"
#include "report.h"
#include "scale/kernels.h"
#include "series.h"
#include "solve.h"
#include "tangent.h"

namespace linreg {
namespace {

void solve_design(const Call& call, Design& design) {
  const Array *given = call.arguments, &x = given[kX], &ridge = given[kRowsFields];
  const Array *more = call.results + kFields, &bounds = more[0];
  const Array &pseudoinverse = more[1], &residual = more[2];
  require(pseudoinverse.present == residual.present, "a pseudoinverse comes with its residual");
  require(!residual.present || residual.shape[0] == design.n(), "each row has a residual");

  const WeightSummary summary = design.summarise_weights();
  Problem problem =
      read_problem(design.features, design.k(), summary.count, ridge, call.options[0], x.type);
  problem.small = call.options[1];

  const Solution solution =
      !summary.valid || !valid_ridge(problem) ? unsolved(Status::kInvalidInput)
      : summary.count == 0 ? unsolved(Status::kEmpty)
                           : solve_rows(problem, design, residual.present, call.threads);
  const Census census =
      given[kCounts].present ? counted(design.weights, Table(given[kCounts])) : Census(summary);
  report(problem, solution, design.features, design.exponents, census, call.results, bounds);
  if (residual.present) {
    report_wide(problem, solution, design.features, design.exponents, pseudoinverse, residual);
  }
}

void least_squares(const Call& call) {
  const Array *given = call.arguments, &x = given[kX];
  Design design{Table(x), Table(given[kY]), Table(given[kWeights]),
                kept_features(given[kMask], x.shape[1])};
  if (x.shared && given[kY].shared && given[kWeights].shared) design.sharers = &call.batch;
  solve_design(call, design);
}

void sparse_least_squares(const Call& call) {
  const Array* given = call.arguments;
  const Index n = given[kY].shape[0], p = call.results[kCoef].shape[0];
  Design design =
      Design::of_sparse(given, given + kRowsFields + 1, p, kept_features(given[kMask], p), 0, n);
  solve_design(call, design);
}

}  // namespace

std::vector<Kernel> kernels() {
  return {
      {"solve_rows",
       LINREG_ROWS "ridge:f(l)? intercept small ->" LINREG_FIT
                   " bounds:f(k) pseudoinverse:f(r,p)? residual:f(r,k)?",
       least_squares},
      {"solve_sparse_rows",
       LINREG_SPARSE_ROWS "ridge:f(l)? " LINREG_SPARSE_INDEX "intercept small ->" LINREG_FIT
                          " bounds:f(k) pseudoinverse:f(r,p)? residual:f(r,k)?",
       sparse_least_squares},
      {"mean_offsets", LINREG_SCORES "-> x:f(p) y:f(k)", inference::mean_offsets},
      {"square_rows", LINREG_SCORES "power " LINREG_SQUARES, inference::square_rows},
      {"square_clusters", LINREG_SCORES "codes:i(n) size " LINREG_SQUARES,
       inference::square_clusters},
      {"square_windows", LINREG_SCORES LINREG_WINDOWS LINREG_SQUARES, inference::square_windows},
      {"sum_sparse_rows", LINREG_SPARSE_ROWS LINREG_SPARSE_INDEX "-> " LINREG_SUMS("", ""),
       scale::sum_sparse_rows},
      {"sum_rows", LINREG_ROWS "-> " LINREG_SUMS("", ""), scale::sum_rows},
      {"add_sums", LINREG_SUMS_OF("a") LINREG_SUMS_OF("b") "-> " LINREG_SUMS("", ""),
       scale::add_sums},
      {"discount_sums", LINREG_SUMS_OF("sums") "factor:f() power:i() -> " LINREG_SUMS("", ""),
       scale::discount_sums},
      {"solve_sums", LINREG_SUMS_OF("sums") "ridge:f(l)? columns:b(p)? intercept ->" LINREG_FIT,
       scale::solve_sums},
      {"solve_groups", LINREG_MEMBERS "codes:i(n) ->" LINREG_FITS, scale::solve_groups},
      {"solve_windows",
       LINREG_MEMBERS
       "windows.start:i(g) windows.end:i(g) windows.order:i(n)? windows.halvings:f(n)? "
       "->" LINREG_FITS,
       scale::solve_windows},
      {"filter_series", LINREG_FILTER_SERIES, filter_series},
      {"centred_product", LINREG_CENTRED_PRODUCT, centred_product},
      {"refine_tangent", LINREG_REFINE_TANGENT, refine_tangent},
      {"column_norms", "x:f(n,p) weights:f(n) -> norms:f(p)", constrained::column_norms},
      {"search_sums", LINREG_SEARCH_SUMS, constrained::search_sums},
      {"search_rows", LINREG_SEARCH_ROWS, constrained::search_rows},
      {"connected_sets", LINREG_CONNECTED_SETS, panel::connected_sets},
      {"solve_dummies", LINREG_SOLVE_DUMMIES, panel::solve_dummies},
  };
}

}  // namespace linreg
