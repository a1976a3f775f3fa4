// The dual form of a wide problem. With M = X·diag(μ)·Xᵀ, where μⱼ = λ/ridgeⱼ for the largest ridge
// λ, the coefficients are μ·Xᵀα, and (M + λ/weight)·α + intercept = y with Σα = 0. Without a ridge,
// μ is 1, λ is 0, and the fit interpolates. Taking one row from all others removes the intercept.
#include "bounds.h"
#include "gram.h"
#include "statistics.h"
#include "wide.h"

namespace linreg {
namespace {

// The share of the contract's 100 eps that the bound may take.
constexpr double kMostError = 30;
// A null vector this small may belong to an estimable feature, which the dual form cannot tell.
constexpr double kLeastNull = 1e-8;
// Within this factor of the rank tolerance, the verdict is left to pivoting.
constexpr double kRankMargin = 100;
// Up to this many eps, the rounding of a plain product is good enough for the whitener.
constexpr double kPlainProductError = 500;

struct Dual {
  std::vector<Index> rows;    // All but the origin.
  Index origin = -1;          // With an intercept, the heaviest row.
  double ridge = 0;           // λ.
  Matrix mu;                  // One row, for the terms.
  bool uniform = true;        // Whether every μⱼ is 1.
  Matrix factor, transposed;  // F and Fᵀ, where α = FᵀF·y. Forming FᵀF would square their rounding.
  Matrix generic_products;    // One row: X·g, for the generic vector g.
  std::vector<double> sizes;  // Entry (i, l) of the system is off by at most noise·sizeᵢ·sizeₗ.
  double noise = 0, total = 0, largest = 0;  // The last two as in `Sensitivity`.
};

// Factors the system, or returns false.
bool factor_dual(const Problem& problem, const RowProducts& products, Precision precision,
                 Dual& dual, const Threads& threads) {
  const Block a = products.rows();
  const std::vector<double>& weights = products.weights();
  if (problem.intercept) {
    dual.origin = std::max_element(weights.begin(), weights.end()) - weights.begin();
  }
  for (Index i = 0; i < a.rows; ++i) {
    if (i != dual.origin) dual.rows.push_back(i);
  }
  const Matrix g(1, problem.p, Precision::kPlain);
  for (Index j = 0; j < problem.p; ++j) g(0, j) = generic(j);
  const auto features = [&](Block from) {
    return Table(from.part(0, 1, from.rows, problem.p)).transposed();
  };
  Design transposed(features(a), Table(g).transposed(), dual.uniform ? Table() : features(dual.mu));
  const Gram gram = sum_gram(transposed, precision, threads);
  for (int exponent : gram.exponents) {
    if (exponent) return false;
  }

  const auto entry = [&](Index i, Index l) -> DoubleWord {
    if (i < 0 || l < 0) return {};
    const DoubleWord sum = gram.sums.get(1 + i, 1 + l);
    return i == l ? sum + DoubleWord{dual.ridge} / DoubleWord{weights[i]} : sum;
  };
  const Index size = dual.rows.size(), origin = dual.origin;
  const Matrix system(size, size, precision), diagonal(1, size, Precision::kTwice);
  const Matrix border(1, size, Precision::kTwice);
  const DoubleWord corner = entry(origin, origin);
  for (Index b = 0; b < size; ++b) border.set(0, b, entry(dual.rows[b], origin) - corner * 0.5);
  dual.sizes.assign(a.rows, 0);
  for (Index b = 0; b < size; ++b) {
    const Index i = dual.rows[b];
    for (Index c = b; c < size; ++c) {
      system.set(b, c, entry(i, dual.rows[c]) - (border.get(0, b) + border.get(0, c)));
    }
    diagonal.set(0, b, system.get(b, b));
    dual.sizes[i] = std::sqrt(entry(i, i).hi) + std::sqrt(corner.hi);
  }
  const Factor factor = factor_in_order(system, diagonal, 0, size, gram.noise, threads);
  if (factor.rank() < size) return false;

  const Block f = dual.factor = Matrix(size, a.rows, precision);
  for (Index b = 0; b < size; ++b) {
    const Index i = dual.rows[b];
    const double root = std::sqrt(factor.inflation(0, b) / diagonal(0, b)) * dual.sizes[i];
    dual.largest = std::max(dual.largest, root);
    dual.total += root;
    for (Index l = b; l < size; ++l) {
      f.set(l, i, factor.rows.get(l, b));
      if (origin >= 0) f.add(l, origin, -f.get(l, i));
    }
  }
  dual.noise = factor.noise;
  dual.transposed = transpose_of(f);
  dual.generic_products = Matrix(1, a.rows, Precision::kTwice);
  for (Index i = 0; i < a.rows; ++i)
    dual.generic_products.set(0, i, gram.sums.get(1 + i, 1 + a.rows));
  return dual.noise * dual.total * dual.total < 0.01;
}

// left·X·diag(μ), with zeros for the ones.
Matrix times_features(Block left, Block a, const Dual& dual, Precision precision,
                      const Threads& threads) {
  Matrix result = product(left, a.part(0, 0, a.rows, dual.mu.columns), precision, threads);
  for (Index i = 0; i < result.rows; ++i) {
    for (Index j = 0; j < result.columns; j += kLanes) {
      const Words<Vector> entries = result.get_lanes(i, j);
      const Vector mu = load(&dual.mu(0, j));
      result.set_lanes(i, j, result.lo ? entries * mu : Words<Vector>{entries.hi * mu});
    }
  }
  return result;
}

// The pseudoinverse is FᵀF·X·μ/√weight. Its n rows are orthogonal to u ∝ √weight, so the
// reflection that takes u to the origin's row leaves the n − 1 rows of a whitener.
void add_inverses(const Problem& problem, const RowProducts& products, const Dual& dual,
                  bool pseudoinverse, Solution& solution, const Threads& threads) {
  const std::vector<double>& weights = products.weights();
  const Matrix left = copy_of(dual.transposed, Precision::kTwice);
  for (Index i = 0; i < left.rows; ++i) {
    multiply(left.row(i), inverse_root({weights[i]}));
  }
  const bool plain = kRoundoff * dual.largest * dual.largest <= kPlainProductError * problem.eps;
  // The plain product with X comes last, where there is only one.
  const auto times_whitened_features = [&](Block by) {
    const Block a = products.rows();
    if (plain) {
      const Matrix both = product(by, dual.factor, dual.factor.precision(), threads);
      return times_features(both, a, dual, Precision::kPlain, threads);
    }
    const Precision twice = dual.factor.precision();
    return product(by, times_features(dual.factor, a, dual, twice, threads), twice, threads);
  };
  if (pseudoinverse) solution.pseudoinverse = times_whitened_features(left);
  if (dual.ridge > 0) return;
  const Matrix reflected(dual.rows.size(), left.columns, Precision::kTwice);
  for (Index b = 0; b < reflected.rows; ++b) {
    copy(reflected.row(b), left.row(dual.rows[b]));
    if (dual.origin < 0) continue;
    const double share = std::sqrt(weights[dual.rows[b]]) /
                         (std::sqrt(solution.weight_sum) + std::sqrt(weights[dual.origin]));
    add_multiple(reflected.row(b), {-share}, left.row(dual.origin));
  }
  solution.whitener = times_whitened_features(reflected);
}

// g less its fit is a generic null vector v. The intercept is estimable if mean·v = 0.
bool add_null_vector(const Problem& problem, Block fit_of_generic, double error,
                     Solution& solution) {
  double along_mean = 0, scale = 0, means = 0;
  for (Index j = 1; j <= problem.p; ++j) {
    Solution::Column& column = solution.columns[j];
    column.estimable = false;
    column.null_vector = (DoubleWord{generic(j - 1)} - fit_of_generic.get(0, j)).hi;
    if (!(std::abs(column.null_vector) > kLeastNull + error)) return false;
    along_mean += column.mean * column.null_vector;
    means += column.mean * column.mean;
    scale += std::pow(column.norm * column.null_vector, 2) / solution.weight_sum;
  }
  solution.columns[0].estimable = std::abs(along_mean) <= problem.tolerance * std::sqrt(scale);
  if (!solution.columns[0].estimable && std::abs(along_mean) <= error * std::sqrt(means))
    return false;
  return true;
}

}  // namespace

std::optional<Solution> solve_dual(const Problem& problem, const RowProducts& products,
                                   bool pseudoinverse, const Threads& threads) {
  if (problem.n_obs >= problem.p) return std::nullopt;
  const Block a = products.rows();
  const std::vector<double>& weights = products.weights();
  Dual dual;
  dual.ridge = *std::max_element(problem.ridge.begin(), problem.ridge.end());
  dual.mu = Matrix(1, 1 + problem.p, Precision::kPlain);
  for (Index j = 1; j <= problem.p; ++j) {
    dual.uniform &= problem.ridge[j] == dual.ridge;
    dual.mu(0, j) = problem.ridge[j] == dual.ridge ? 1 : dual.ridge / problem.ridge[j];
    if (!(dual.mu(0, j) < kSafeRange)) return std::nullopt;
  }
  const Precision precision = problem.eps > 2 * kRoundoff ? Precision::kPlain : Precision::kTwice;
  if (!factor_dual(problem, products, precision, dual, threads)) return std::nullopt;
  // An interpolant does not see the weights, but the rank does: a very light row adds none.
  const auto [lightest, heaviest] = std::minmax_element(weights.begin(), weights.end());
  const double least_root = kRankMargin * problem.tolerance * dual.largest;
  if (dual.ridge == 0 && std::sqrt(*lightest / *heaviest) < least_root) return std::nullopt;

  // One more output, X·g, gives the null vector. A constant output must give exact zeros.
  const Matrix targets(problem.k + 1, a.rows, Precision::kTwice);
  for (Index o = 0; o <= problem.k; ++o) {
    const auto target = [&](Index i) -> DoubleWord {
      if (i < 0) return {};
      return o < problem.k ? a.get(i, problem.output(o)) : dual.generic_products.get(0, i);
    };
    for (Index i : dual.rows) targets.set(o, i, target(i) - target(dual.origin));
  }
  const Matrix whitened = product(targets, dual.transposed, precision, threads);
  const Matrix alpha = product(whitened, dual.factor, precision, threads);
  // Noise E in the system moves coef/√μ by a vector of norm ‖F·E·α‖ ≤ total·noise·Σ size·|α|, and
  // the rounding of the three products by less.
  const auto drift = [&](Index o) {
    double sum = 0;
    for (Index i = 0; i < a.rows; ++i) sum += dual.sizes[i] * std::abs(alpha(o, i));
    return 2 * dual.total * dual.noise * sum;
  };
  Solution solution = describe_columns(problem, products);
  solution.coef = copy_of(times_features(alpha, a, dual, precision, threads), Precision::kTwice);
  if (dual.ridge == 0 &&
      !add_null_vector(problem, solution.coef.row(problem.k), drift(problem.k), solution)) {
    return std::nullopt;
  }
  solution.coef.keep_rows(0, problem.k);

  // Rounding μ moves coef/√μ by a roundoff of itself. No Dⱼ√μⱼ is above `reach`, nor is the
  // intercept's.
  const double size = std::max(*std::max_element(dual.sizes.begin(), dual.sizes.end()), 0.0);
  const double reach = std::sqrt(solution.weight_sum * size * size + dual.ridge);
  solution.residual = Matrix(problem.k, a.rows, Precision::kPlain);
  for (Index o = 0; o < problem.k; ++o) {
    const Block coef = solution.coef.row(o);
    Solution::Output& output = solution.outputs[o];
    for (Index i = 0; i < a.rows; ++i) {
      solution.residual(o, i) = dual.ridge * alpha(o, i) / std::sqrt(weights[i]);
      output.rss += solution.residual(o, i) * solution.residual(o, i);
    }
    if (const Index i = dual.origin; i >= 0) {
      const DoubleWord residual = alpha.get(o, i) * dual.ridge / DoubleWord{weights[i]};
      coef.set(0, 0, a.get(i, problem.output(o)) - residual - dot(coef, a.row(i)));
    }
    const double norm = std::sqrt(std::abs(dot(alpha.row(o), targets.row(o)).hi));
    output.error = reach * (drift(o) + !dual.uniform * kRoundoff * norm);
    const double scale = std::max(TermSizes(problem, solution.columns, coef).largest,
                                  solution.columns[problem.output(o)].norm);
    if (!(output.error <= kMostError * problem.eps * scale)) return std::nullopt;
  }

  add_inverses(problem, products, dual, pseudoinverse, solution, threads);
  solution.rank = dual.ridge > 0 ? problem.terms() : problem.n_obs;
  return solution;
}

}  // namespace linreg
