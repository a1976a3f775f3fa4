#include "wide.h"

#include "bounds.h"
#include "min_norm.h"
#include "solve.h"
#include "statistics.h"

namespace linreg {
namespace {

// Elimination in double words keeps this much of an entry, with room for its growth.
constexpr double kEliminationNoise = 1e-28;
// Up to this many features, factoring all of G + ridge takes a few milliseconds.
constexpr Index kFewFeatures = 256;

RowProducts read_whole(const Design& design) {
  Matrix rows(design.n(), design.width(), Precision::kPlain);
  const Matrix row_weights(1, design.n(), Precision::kPlain);
  design.read(0, rows, row_weights);
  std::vector<double> weights(design.n(), 1);
  for (Index i = 0; design.weighted() && i < design.n(); ++i) {
    weights[i] = rows(i, 0) == 0 ? 0 : row_weights(0, i);
  }
  return {std::move(rows), std::move(weights)};
}

// The diagonal of (G + ridge)⁻¹, for columns of norm 1. With a feature's leverage h = (PA)ⱼⱼ it is
// (1 − h)/ridge, and it is at least ‖Pⱼ‖², which serves where 1 − h has lost its digits.
std::vector<double> estimate_inflation(const Problem& problem, const RowProducts& products,
                                       const Solution& solution) {
  constexpr double kLeastGap = 1e-9;
  const double noise = 1000 * problem.eps;  // That of P, which may come from plain products.
  const Block p = solution.pseudoinverse, a = products.rows();
  std::vector<double> leverage(problem.width()), size(problem.width()), inflation(problem.width());
  for (Index i = 0; i < p.rows; ++i) {
    const double root = std::sqrt(products.weights()[i]);
    for (Index j = 0; j <= problem.p; ++j) {
      const double term = p(i, j) * (root * a(i, j));
      leverage[j] += term;
      size[j] += std::abs(term);
      inflation[j] += p(i, j) * p(i, j);
    }
  }
  for (Index j = 0; j <= problem.p; ++j) {
    if (problem.ridge[j] > 0 && 1 - leverage[j] > std::max(noise * size[j], kLeastGap)) {
      inflation[j] = std::max(inflation[j], (1 - leverage[j]) / problem.ridge[j]);
    }
    inflation[j] *= solution.columns[j].norm * solution.columns[j].norm;
  }
  return inflation;
}

// A ridge that is below the rounding of its column does not make that column independent.
bool is_lost(const Problem& problem, const Solution& solution, Index j) {
  return std::sqrt(problem.ridge[j]) <= problem.tolerance * solution.columns[j].norm;
}

// Only where a ridge is lost can the rank hang on that diagonal, and there the factor gives it in
// full if it is cheap.
std::vector<double> inflation_of(const Problem& problem, const RowProducts& products,
                                 const Solution& solution, const Threads& threads) {
  std::vector<double> inflation = estimate_inflation(problem, products, solution);
  bool lost = false;
  for (Index j = 1; j <= problem.p; ++j) lost |= is_lost(problem, solution, j);
  if (!lost || problem.p > kFewFeatures || solution.status != Status::kOk) return inflation;
  const Factor factor = factor_with_pivoting(problem, products, threads);
  const bool deficient = factor.rank() < problem.terms();
  const double dependent = 4 / (problem.tolerance * problem.tolerance);
  for (Index j = problem.first_term(); j <= problem.p; ++j) {
    // A deficient factor leaves columns out, so its figures are only lower bounds.
    const double found = factor.basic(0, j) ? factor.inflation(0, j) : dependent;
    inflation[j] = deficient ? std::max(inflation[j], found) : found;
  }
  return inflation;
}

// The largest eigenvalue of the correlation matrix is at most its trace t, and at least t/n.
double ridge_condition(const Problem& problem, const Solution& solution,
                       const std::vector<double>& inflation) {
  double trace = 0, inverse_least = 1;
  for (Index j = 1; j <= problem.p; ++j) {
    const Solution::Column& column = solution.columns[j];
    const double squares = column.centred_squares + problem.ridge[j];
    if (squares > 0) trace += column.centred_squares / squares;
    inverse_least = std::max(inverse_least, inflation[j] * (squares / column.norm) / column.norm);
  }
  return std::sqrt(std::max(1.0, trace / std::sqrt(problem.n_obs)) * inverse_least);
}

struct FreeColumns {
  std::vector<Solution::Column> columns;
  double dropped;  // As in `Inverse`.
};

// The fit of the columns without a ridge, alone. `kept` lists them, from the ones on.
FreeColumns solve_free(const Problem& problem, const RowProducts& products,
                       const std::vector<int>& exponents, const std::vector<Index>& kept,
                       Matrix& whitener, const Threads& threads) {
  Problem free = problem;
  free.p = kept.size() - 1;
  free.k = 0;
  free.ridge.assign(kept.size(), 0);
  std::vector<int> own;
  for (Index j : kept) own.push_back(exponents[j]);
  const RowProducts columns(gather_columns(products.rows(), kept), products.weights());
  Solution solution = describe_columns(free, columns);
  Factor factor = factor_with_pivoting(free, columns, threads);
  const Inverse inverse = invert(free, own, factor, solution.columns, threads);
  whitener = Matrix(factor.rank(), problem.width(), Precision::kTwice);
  for (Index i = 0; i < whitener.rows; ++i) {
    for (Index j = 0; j <= free.p; ++j) whitener.set(i, kept[j], inverse.whitener().get(i, j));
  }
  return {std::move(solution.columns), inverse.dropped};
}

// With the residuals e as unknowns, ridge regression is the solution of A·w + e = y that has the
// least Σ ridge·w² + Σ weight·e². The free columns enter by an orthonormal basis, at no cost.
Solution solve_augmented(const Problem& problem, const RowProducts& products,
                         const std::vector<int>& exponents, const std::vector<double>& ridge,
                         const Threads& threads) {
  const Block a = products.rows();
  const Index n = a.rows, width = problem.width();
  std::vector<Index> kept{0};
  for (Index j = 1; j <= problem.p; ++j) {
    if (ridge[j] == 0) kept.push_back(j);
  }
  Solution solution = describe_columns(problem, products);
  const FreeColumns free =
      solve_free(problem, products, exponents, kept, solution.whitener, threads);
  const Block f = solution.whitener;
  const Matrix basis = product_transposed(a, f, Precision::kTwice, threads);

  // The unknowns are w, then e, then the basis's coefficients.
  Matrix c(n, width + n + f.rows, Precision::kTwice);
  const Matrix identity(n, n, Precision::kPlain);
  std::vector<Cost> costs(c.columns, kNoCost);
  const auto cost = [](double value, int exponent) {
    const int own = std::ilogb(value);
    return Cost{scaled(value, -own), own - 2 * exponent};
  };
  for (Index j = 1; j <= problem.p; ++j) {
    if (ridge[j] > 0) costs[j] = cost(ridge[j], exponents[j]);
  }
  for (Index i = 0; i < n; ++i) {
    // Rows times a power of two near √weight compare as the weighted ones do.
    const double weight = products.weights()[i] > 0 ? products.weights()[i] : 1;
    const double unit = scaled(1.0, std::ilogb(weight) / 2);
    for (Index j = 1; j <= problem.p; ++j) c(i, j) = ridge[j] > 0 ? a(i, j) * unit : 0;
    for (Index l = 0; l < f.rows; ++l) c.set(i, width + n + l, basis.get(i, l) * unit);
    c(i, width + i) = identity(i, i) = unit;
    costs[width + i] = cost(weight, 0);
  }
  const Matrix unknowns = minimum_norm(std::move(c), costs, identity, kEliminationNoise, threads);
  Matrix map(n, width, Precision::kTwice);  // From y to the coefficients.
  const Matrix targets(problem.k, n, Precision::kTwice);
  for (Index i = 0; i < n; ++i) {
    for (Index j = 1; j <= problem.p; ++j) map.set(i, j, unknowns.get(i, j));
    for (Index o = 0; o < problem.k; ++o) targets(o, i) = a(i, problem.output(o));
  }
  add_product(map, unknowns.part(0, width + n, n, f.rows), f, 1, threads);
  solution.coef = product(targets, map, Precision::kTwice, threads);
  const Matrix solved = product(targets, unknowns, Precision::kTwice, threads);
  solution.residual = Matrix(problem.k, n, Precision::kPlain);
  for (Index i = 0; i < n; ++i) {
    const double root = std::sqrt(products.weights()[i]);
    multiply(map.row(i), {root > 0 ? 1 / root : 0});
    for (Index o = 0; o < problem.k; ++o) {
      solution.residual(o, i) = root * solved(o, width + i);
      solution.outputs[o].rss += solution.residual(o, i) * solution.residual(o, i);
    }
  }
  solution.pseudoinverse = std::move(map);
  add_dropped_error(problem, free.dropped, solution);

  for (Index j = 0; j < Index(kept.size()); ++j) {
    solution.columns[kept[j]].estimable = free.columns[j].estimable;
    solution.columns[kept[j]].null_vector = free.columns[j].null_vector;
  }
  solution.rank = f.rows + (1 + problem.p - kept.size());
  solution.status = solution.rank < problem.terms() ? Status::kRankDeficient : Status::kOk;
  solution.whitener.keep_rows(problem.intercept, f.rows - problem.intercept);
  return solution;
}

// Changing the columns by E moves w by (G + ridge)⁻¹(AᵀW·E·w + EᵀW·r). The first map is the
// pseudoinverse, whose rows have a norm of at most √inflation.
void bound_augmented(const Problem& problem, const std::vector<double>& inflation,
                     Solution& solution) {
  double largest = 1, total = 0;
  for (double entry : inflation) {
    largest = std::max(largest, std::sqrt(entry));
    total += std::sqrt(entry);
  }
  for (Index o = 0; o < problem.k; ++o) {
    const TermSizes terms(problem, solution.columns, solution.coef.row(o));
    const double sum = terms.sum + solution.columns[problem.output(o)].norm;
    solution.outputs[o].error +=
        kEliminationNoise * largest * (sum + total * std::sqrt(solution.outputs[o].rss));
  }
}

// If columns whose ridge is lost depend on each other, the solution becomes the deficient one that
// leaves their ridge out. If they also need a small share of the others, it stays, and only the
// verdict changes.
void judge_rank(const Problem& problem, const RowProducts& products,
                const std::vector<int>& exponents, std::vector<double> ridge,
                const std::vector<double>& inflation, Solution& solution, const Threads& threads) {
  const auto dependent = [&](double entry) { return std::sqrt(entry) * problem.tolerance > 1; };
  if (std::none_of(inflation.begin(), inflation.end(), dependent)) return;
  for (Index j = 1; j <= problem.p; ++j) {
    if (is_lost(problem, solution, j)) ridge[j] = 0;
  }
  Solution deficient = solve_augmented(problem, products, exponents, ridge, threads);
  if (deficient.status != Status::kRankDeficient) {
    for (Index j = 0; j <= problem.p; ++j) solution.columns[j].estimable = !dependent(inflation[j]);
    solution.status = Status::kRankDeficient;
    solution.rank -= 1;
    solution.condition = INFINITY;
    return;
  }
  for (Index o = 0; o < problem.k; ++o) {  // Its error is at most that of the other, plus the gap.
    double gap = 0;
    for (Index j = 0; j <= problem.p; ++j) {
      const Solution::Column& column = deficient.columns[j];
      const double change = (deficient.coef.get(o, j) - solution.coef.get(o, j)).hi;
      if (column.estimable) gap = std::max(gap, std::abs(change) * column.norm);
    }
    deficient.outputs[o].error += solution.outputs[o].error + gap;
  }
  solution = std::move(deficient);
}

}  // namespace

Solution solve_wide(Problem& problem, Design& design, bool pseudoinverse, const Threads& threads) {
  RowProducts products = read_whole(design);
  const Matrix squares(1, design.width(), Precision::kPlain);
  products.diagonal(squares);
  const Design::Range range = design.bring_into_range({squares.hi, squares.hi + design.width()});
  if (range == Design::Range::kNotFinite) return unsolved(Status::kInvalidInput);
  const std::vector<double> ridge = problem.ridge;
  const bool raised = !scale_ridge(problem, design.exponents).empty();

  std::optional<Solution> solution;
  if (raised || range == Design::Range::kChanged) {
    products = read_whole(design);
  } else {
    solution = solve_dual(problem, products, pseudoinverse, threads);
  }
  if (!solution && !pseudoinverse) {
    return solve_factored(problem, products, factor_with_pivoting(problem, products, threads),
                          design.exponents, &design, threads);
  }
  const bool augmented = !solution;
  if (augmented) solution = solve_augmented(problem, products, design.exponents, ridge, threads);
  if (augmented || solution->status == Status::kOk) {
    const std::vector<double> inflation = inflation_of(problem, products, *solution, threads);
    if (augmented) bound_augmented(problem, inflation, *solution);
    if (solution->status == Status::kOk) {
      solution->condition = ridge_condition(problem, *solution, inflation);
      judge_rank(problem, products, design.exponents, ridge, inflation, *solution, threads);
    }
  }
  explain(problem, products, *solution, threads);
  return std::move(*solution);
}

}  // namespace linreg
