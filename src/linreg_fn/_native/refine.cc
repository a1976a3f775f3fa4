#include "refine.h"

#include "residuals.h"

namespace linreg {
namespace {

// Next to the rank tolerance a step gains a digit or two, and elsewhere it gains far more.
constexpr int kMostSteps = 20;

}  // namespace

DoubleWord penalty(const Problem& problem, Block row) {
  DoubleWord sum;
  for (Index j = 1; j <= problem.p; ++j) {
    if (problem.ridge[j]) sum = sum + row.get(0, j) * problem.ridge[j] * row.get(0, j);
  }
  return sum;
}

void refine(const Problem& problem, const Design& design, const Inverse& inverse,
            const Sensitivity& sensitivity, Solution& solution, const Threads& threads) {
  const Block coef = solution.coef;
  std::vector<double> previous(problem.k, INFINITY);
  bool finished = false;
  for (int step = 0; step < kMostSteps && !finished; ++step) {
    const Matrix negated(problem.k, coef.columns, Precision::kTwice);
    add_multiple(negated, {-1}, coef);
    const Matrix sums = residual_gradient(design, negated, threads);
    const Matrix gradient(problem.k, coef.columns, Precision::kTwice);
    for (Index o = 0; o < problem.k; ++o) {
      for (Index j = 0; j <= problem.p; ++j) {
        gradient.set(o, j, sums.get(o, j) - coef.get(o, j) * problem.ridge[j]);
      }
    }
    const Matrix whitened = product_transposed(gradient, inverse.basic, Precision::kTwice, threads);
    const Matrix correction =
        product(whitened, inverse.whitener(), inverse.basic.precision(), threads);
    add_multiple(coef, {1}, correction);

    finished = true;
    for (Index o = 0; o < problem.k; ++o) {
      const Block change = correction.row(o);
      const TermSizes terms(problem, solution.columns, coef.row(o));
      const TermSizes moved(problem, solution.columns, change);
      const double y_norm = solution.columns[problem.output(o)].norm;

      // ‖r − Aδ‖² = ‖r‖² − 2δᵀAᵀWr + δᵀGδ, and δᵀ(G + ridge)δ is the whitened gradient's square.
      const DoubleWord before = sums.get(o, 1 + problem.p);
      const DoubleWord energy = dot(whitened.row(o), whitened.row(o));
      double rss = (before - dot(change, sums.row(o)) * 2.0 + energy - penalty(problem, change)).hi;
      const double moved_sum = moved.sum * inverse.growth;
      const double rss_error = sensitivity.noise * moved_sum * moved_sum +
                               inverse.dropped * moved_sum * std::sqrt(energy.hi);

      // No step gets below the rounding of the residual and of its products with the columns.
      const double rounding =
          (8 + 2 * std::sqrt(problem.p)) * kRoundoff * kRoundoff * (terms.sum + y_norm);
      const double misfit = std::sqrt(before.hi + penalty(problem, coef.row(o)).hi);
      const double floor = sensitivity.largest * rounding +
                           sensitivity.amplification() * residual_noise(design) * misfit;
      if (rss <= rounding * rounding) rss = 0;

      // The correction was solved with the factor, so it has that error. Where the bound says
      // nothing, steps that halve leave less than their own size.
      const double remaining = std::min(sensitivity.solve_error(moved_sum), 2 * moved.largest) +
                               inverse.dropped * moved_sum;
      const bool converged =
          remaining <= std::max(floor, wanted_error(problem, terms, y_norm)) &&
          rss_error <= std::max(statistics_tolerance(problem) * rss, rounding * rounding);
      const bool stalled = !(moved.largest < previous[o] / 2);
      const bool diverged = stalled && sensitivity.contraction() >= 0.5 && moved.largest > floor;
      solution.outputs[o].rss = rss;
      solution.outputs[o].error = diverged ? INFINITY : remaining + floor;
      previous[o] = moved.largest;
      finished &= converged || stalled;
    }
  }

  // A term that the residuals cannot tell from zero is zero, as the intercept of y = 2x is.
  for (Index o = 0; problem.small && o < problem.k; ++o) {
    double& error = solution.outputs[o].error;
    if (error > problem.eps * solution.columns[problem.output(o)].norm) continue;
    for (Index j = 0; j <= problem.p; ++j) {
      const Solution::Column& column = solution.columns[j];
      const bool unseen = std::abs(coef(o, j)) * column.norm <= error;
      if (unseen && column.estimable && problem.ridge[j] == 0) coef.set(o, j, {});
    }
    error *= 2;
  }
}

}  // namespace linreg
