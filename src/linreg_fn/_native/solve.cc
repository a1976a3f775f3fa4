#include "solve.h"

#include <optional>

#include "refine.h"
#include "statistics.h"
#include "wide.h"

namespace linreg {
namespace {

// Up to this many columns, double words cost less than plain sums and a refinement.
constexpr Index kFewColumns = 32;

GramProducts with_scaled_ridge(Problem& problem, Gram& gram, const Design* design) {
  const std::vector<int> raised = scale_ridge(problem, gram.exponents);
  for (Index j = 0; j < Index(raised.size()); ++j) {
    for (Index i = 0; i < gram.sums.rows; ++i) {
      const int of_row = raised[i <= problem.p ? i : j];
      gram.sums.set(i, j, scaled(gram.sums.get(i, j), -of_row - raised[j]));
    }
  }
  return {std::move(gram.sums), gram.noise, design};
}

// The factor of plain sums, if their rounding leaves the statistics their digits and lets
// refinement converge. For float32 data, plain sums are already twice the precision.
std::optional<Factor> plain_factor(const Problem& problem, const GramProducts& products,
                                   const Threads& threads) {
  Factor factor = factor_in_order(products.gram(), penalised_diagonal(problem, products),
                                  problem.first_term(), 1 + problem.p, products.noise, threads);
  const bool enough = factor.rank() == problem.terms() &&
                      4 * kRoundoff * factor.largest_inflation() <= statistics_tolerance(problem) &&
                      Sensitivity(factor).contraction() <= 0.01;
  return enough ? std::optional<Factor>(std::move(factor)) : std::nullopt;
}

// Whether plain sums are likely to be quicker and to do. A sample of the rows says the latter,
// where it is small beside them.
bool worth_plain_sums(Problem problem, const Design& design, const Threads& threads) {
  if (problem.eps > 2 * kRoundoff) return true;
  const Index width = design.width(), stride = design.n() / (4 * width);
  // Refining one output costs what double words add to some 16 columns.
  if (problem.small || width <= kFewColumns || 16 * problem.k > width) return false;
  if (stride < 8 || design.sparse) return true;  // A sample would miss the rare columns.
  Design sample(design.x.every(stride), design.y.every(stride), design.weights.every(stride),
                design.features);
  Gram gram = sum_gram(sample, Precision::kPlain, threads);
  if (!gram.finite) return true;
  for (double& ridge : problem.ridge) ridge /= stride;
  const GramProducts products = with_scaled_ridge(problem, gram, nullptr);
  return plain_factor(problem, products, threads).has_value();
}

// Steps 1 to 3 with sums in one precision. Plain ones may not do.
std::optional<Solution> solve_tall(Problem& problem, Design& design, Precision precision,
                                   const Threads& threads) {
  Gram gram = shared_gram(design, precision, threads);
  if (!gram.finite) return unsolved(Status::kInvalidInput);
  Problem own = problem;
  const GramProducts products = with_scaled_ridge(own, gram, &design);
  std::optional<Factor> factor;
  if (precision == Precision::kPlain) {
    factor = plain_factor(own, products, threads);
    if (!factor) return std::nullopt;
  }
  problem = std::move(own);
  design.exponents = std::move(gram.exponents);  // Pivoting may read the rows, in these units.
  if (!factor) factor = factor_with_pivoting(problem, products, threads);
  return solve_factored(problem, products, std::move(*factor), design.exponents, &design, threads);
}

}  // namespace

Solution solve_rows(Problem& problem, Design& design, bool pseudoinverse, const Threads& threads) {
  if (pseudoinverse || (problem.n_obs < problem.terms() && !problem.penalised())) {
    return solve_wide(problem, design, pseudoinverse, threads);
  }
  if (worth_plain_sums(problem, design, threads)) {
    if (auto solution = solve_tall(problem, design, Precision::kPlain, threads)) {
      return std::move(*solution);
    }
  }
  return *solve_tall(problem, design, Precision::kTwice, threads);
}

Solution solve_gram(Problem& problem, Gram& gram, const Threads& threads) {
  const GramProducts products = with_scaled_ridge(problem, gram, nullptr);
  return solve_factored(problem, products, factor_with_pivoting(problem, products, threads),
                        gram.exponents, nullptr, threads);
}

Solution solve_factored(const Problem& problem, const Products& products, Factor factor,
                        const std::vector<int>& exponents, const Design* design,
                        const Threads& threads) {
  Solution solution = describe_columns(problem, products);
  const Sensitivity sensitivity(factor);
  Inverse inverse = invert(problem, products, exponents, factor, solution.columns, threads);
  const bool deficient = factor.rank() < problem.terms();

  // w = FᵀF·Aᵀy, and what the basis leaves of y is the minimum of the objective.
  solution.coef =
      product(inverse.fitted.transposed(), inverse.whitener(), inverse.basic.precision(), threads);
  if (!solution.coef.lo) solution.coef = copy_of(solution.coef, Precision::kTwice);
  bool accurate = inverse.dropped == 0 && !factor.resummed;
  for (Index o = 0; o < problem.k; ++o) {
    const Block coef = solution.coef.row(o);
    const TermSizes terms(problem, solution.columns, coef);
    const double y_norm = solution.columns[problem.output(o)].norm;
    const double sum = terms.sum * inverse.growth + y_norm, rss_error = factor.noise * sum * sum;
    const double rss = (factor.leftover.get(0, problem.output(o)) - penalty(problem, coef)).hi;
    Solution::Output& output = solution.outputs[o];
    output.rss = rss > rss_error ? rss : 0;
    output.error = y_norm > 0 ? sensitivity.solve_error(sum) + inverse.dropped * sum : 0;
    accurate &= output.error <= wanted_error(problem, terms, y_norm) &&
                rss_error <= statistics_tolerance(problem) * output.rss;
  }
  if (design && !accurate) refine(problem, *design, inverse, sensitivity, solution, threads);
  add_dropped_error(problem, inverse.dropped, solution);
  if (deficient) restore_lost_ridge(problem, products, exponents, solution, threads);

  solution.status = deficient ? Status::kRankDeficient : Status::kOk;
  solution.rank = factor.rank();
  solution.whitener = std::move(deficient ? inverse.lifted : inverse.basic);
  solution.whitener.keep_rows(problem.intercept, solution.rank - problem.intercept);
  explain(problem, products, solution, threads);
  if (!deficient) solution.condition = estimate_condition(problem, products, solution);
  return solution;
}

std::vector<int> scale_ridge(Problem& problem, std::vector<int>& exponents) {
  std::vector<int> raised;
  for (Index j = 1; j <= problem.p; ++j) {
    double& ridge = problem.ridge[j];
    if (scaled(ridge, -2 * exponents[j]) > kSafeRange) {
      raised.resize(problem.width());
      raised[j] = (std::ilogb(ridge) - std::ilogb(kSafeRange) / 2) / 2 - exponents[j];
      exponents[j] += raised[j];
    }
    ridge = scaled(ridge, -2 * exponents[j]);
  }
  return raised;
}

}  // namespace linreg
