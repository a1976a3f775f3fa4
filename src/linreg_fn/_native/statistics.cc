#include "statistics.h"

#include "refine.h"

namespace linreg {
namespace {

// Row 0 of G over its first entry: the means, or zeros without an intercept.
void read_means(const Problem& problem, Block ones, Block means) {
  if (!problem.intercept) return;
  copy(means, ones);
  multiply(means, DoubleWord{1} / ones.get(0, 0));
}

}  // namespace

Solution describe_columns(const Problem& problem, const Products& products) {
  const Matrix work(3, problem.width(), Precision::kTwice);
  const Block ones = work.row(0), means = work.row(1), squares = work.row(2);
  products.row(0, ones);
  products.diagonal(squares);
  read_means(problem, ones, means);

  Solution solution;
  solution.weight_sum = ones(0, 0);
  solution.columns.resize(problem.width());
  solution.outputs.resize(problem.k);
  for (Index j = 0; j < problem.width(); ++j) {
    const double centred = (squares.get(0, j) - product(means.get(0, j), ones.get(0, j))).hi;
    // Below this a column is constant, or the sums cannot tell.
    const double least = std::min(4 * products.noise, problem.tolerance * problem.tolerance);
    solution.columns[j].mean = means(0, j);
    solution.columns[j].centred_squares = centred > least * squares(0, j) ? centred : 0;
    solution.columns[j].norm = std::sqrt(squares(0, j) + problem.ridge[j]);
  }
  return solution;
}

void explain(const Problem& problem, const Products& products, Solution& solution,
             const Threads& threads) {
  const Matrix centred = copy_of(solution.coef, Precision::kTwice);
  if (problem.intercept) {  // The intercept that gives the fitted values a mean of zero.
    const Matrix ones(1, problem.width(), Precision::kTwice);
    products.row(0, ones);
    for (Index o = 0; o < problem.k; ++o) {
      centred.set(o, 0, {});
      centred.set(o, 0, -dot(centred.row(o), ones) / ones.get(0, 0));
    }
  }
  // At the minimum, the fitted values' product with the residual is the penalty. This sum of
  // positive terms keeps digits that centring the sum of y² would lose.
  const std::vector<double> explained = products.squares(centred, threads);
  for (Index o = 0; o < problem.k; ++o) {
    solution.outputs[o].explained = explained[o];
    solution.columns[problem.output(o)].centred_squares =
        explained[o] + solution.outputs[o].rss + 2 * penalty(problem, solution.coef.row(o)).hi;
  }
}

// For a positive definite M, ‖Meⱼ‖²/Mⱼⱼ is a step of the power method: a lower bound on the largest
// eigenvalue, and close to it where that one stands out. It is taken for the correlation matrix at
// every j, and for its inverse at the largest diagonal entry.
double estimate_condition(const Problem& problem, const Products& products,
                          const Solution& solution) {
  const Index width = 1 + problem.p;
  const Matrix work(6, width, Precision::kTwice);
  const Block ones = work.row(0), means = work.row(1), row = work.row(2);
  const Block inverse_squares = work.row(3), diagonal = work.row(4), column = work.row(5).rounded();
  const auto squares = [&](Index j) {
    return solution.columns[j].centred_squares + problem.ridge[j];
  };
  products.row(0, ones);
  read_means(problem, ones, means);
  for (Index j = 1; j <= problem.p; ++j)
    inverse_squares(0, j) = squares(j) > 0 ? 1 / squares(j) : 0;

  double largest = 1;
  for (Index j = 1; j <= problem.p; ++j) {
    products.row(j, row);
    const Words<Vector> mean = broadcast(means.get(0, j));
    Vector sum{};
    for (Index l = 0; l < width; l += kLanes) {
      const Vector entry = (row.get_lanes(0, l) - product(ones.get_lanes(0, l), mean)).hi;
      sum += entry * load(&inverse_squares(0, l)) * entry;
    }
    // The ridge raises the diagonal entry to 1.
    const double own = solution.columns[j].centred_squares * inverse_squares(0, j);
    largest = std::max(largest, sum_lanes(sum) * inverse_squares(0, j) + 1 - own * own);
  }

  const Block f = solution.whitener.rounded();
  for (Index i = 0; i < f.rows; ++i) {
    for (Index l = 0; l < width; l += kLanes) {
      store(&diagonal(0, l), load(&diagonal(0, l)) + load(&f(i, l)) * load(&f(i, l)));
    }
  }
  if (problem.p == 0) return 1;
  Index worst = 1;
  for (Index j = 2; j <= problem.p; ++j) {
    if (diagonal(0, j) * squares(j) > diagonal(0, worst) * squares(worst)) worst = j;
  }
  add_product(column, f.part(0, worst, f.rows, 1).transposed(), f);
  double inverse_least = 0;
  for (Index j = 1; j <= problem.p; ++j) inverse_least += column(0, j) * squares(j) * column(0, j);
  return std::sqrt(largest * std::max(1.0, inverse_least / diagonal(0, worst)));
}

}  // namespace linreg
