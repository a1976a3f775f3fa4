// The table of kernels, and the one that solves a problem from its rows.
#include "panel/kernels.h"
#include "report.h"
#include "scale/kernels.h"
#include "solve.h"
#include "sparse/search.h"

namespace linreg {
namespace {

// Up to this many entries in x and y, a problem is small.
constexpr Index kSmallEntries = 1 << 17;

void least_squares(const Call& call) {
  const Array &x = call.arguments[0], &y = call.arguments[1], &weights = call.arguments[2];
  const Array &ridge = call.arguments[3], &mask = call.arguments[4];
  const Array &pseudoinverse = call.results[kFields], &residual = call.results[kFields + 1];
  require(pseudoinverse.present == residual.present, "a pseudoinverse comes with its residual");

  Design design(Table(x), Table(y), Table(weights), kept_features(mask, x.shape[1]));
  const WeightSummary summary = design.summarise_weights();
  Problem problem =
      read_problem(design.features, design.k(), summary.n_obs, ridge, call.options[0], x.type);
  problem.small = design.n() * (design.p() + design.k()) <= kSmallEntries;

  const Solution solution =
      !summary.valid || !valid_ridge(problem) ? unsolved(Status::kInvalidInput)
      : summary.n_obs == 0 ? unsolved(Status::kEmpty)
                           : solve_rows(problem, design, residual.present, call.threads);
  report(problem, solution, design.features, design.exponents, summary.log_sum, call.results);
  if (residual.present) {
    report_wide(problem, solution, design.features, design.exponents, pseudoinverse, residual);
  }
}

}  // namespace

std::vector<Kernel> kernels() {
  return {
      {"least_squares", "f(n,p) f(n,k) f(n)? f(p)? b(p)? -> " LINREG_SOLUTION " f(n,p)? f(n,k)?", 1,
       least_squares},
      {"sparse_search", LINREG_SEARCH, 3, sparse::search},
      {"connected_sets", "i(n) i(n) b(n) -> i(a) i(b)", 0, panel::connected_sets},
      {"solve_dummies", "f(n,k) f(n) i(q,n) f(l,k) -> f(k,n) f(l,k) f(k) f(k) f(k)", 1,
       panel::solve_dummies},
      {"sum_rows", "f(n,p) f(n,k) f(n)? -> " LINREG_SUMS, 0, scale::sum_rows},
      {"add_sums", LINREG_SUMS " " LINREG_SUMS " -> " LINREG_SUMS, 0, scale::add_sums},
      {"discount_sums", LINREG_SUMS " f() -> " LINREG_SUMS, 0, scale::discount_sums},
      {"solve_sums", LINREG_SUMS " f(p)? b(p)? -> " LINREG_SOLUTION, 1, scale::solve_sums},
      {"solve_groups", "f(n,p) f(n,k) f(n)? f(p)? i(n) -> " LINREG_SOLUTIONS, 2,
       scale::solve_groups},
      {"solve_windows", "f(n,p) f(n,k) f(n)? f(p)? i(g) i(g) i(n)? f(n)? -> " LINREG_SOLUTIONS, 2,
       scale::solve_windows},
  };
}

}  // namespace linreg
