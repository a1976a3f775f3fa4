#include "cholesky.h"

namespace linreg {
namespace {

// The noise of G, up to 1e-27, is magnified in a pivot by the squared coefficients of its relation.
// It cannot reach pivots above the first of these, while no inflation is above the second.
constexpr double kSurePivot = 1e-18, kSureInflation = 1e22;
constexpr Index kPivotPanel = 32;

Factor empty_factor(Block squares, Index capacity, Precision precision, double noise) {
  const Index width = squares.columns;
  const double per_pivot = precision == Precision::kPlain ? kRoundoff : 8 * kRoundoff * kRoundoff;
  Factor factor{{},
                Matrix(capacity, width, precision),
                copy_of(squares, Precision::kPlain),
                copy_of(squares, Precision::kTwice),
                Matrix(1, width, Precision::kPlain),
                Matrix(1, width, Precision::kPlain),
                noise + (capacity + 2) * per_pivot};
  factor.basis.reserve(capacity);
  return factor;
}

// Makes column c the next pivot. The next row must hold row c of G, with the pivots before number
// `start` already eliminated from it.
void eliminate(Factor& factor, Index c, Index start) {
  const Index i = factor.rank();
  const Block rows = factor.rows, row = rows.row(i);
  // Row i of [R F] is (row c of [G I] − Σₗ R(l, c)·row l) / √pivot. F is zero above row i in that
  // column, so it is cleared after its last use, and the product's entry there is replaced.
  for (Index l = start; l < i; ++l) row.set(0, factor.basis[l], {});
  add_product(row, rows.part(start, c, i - start, 1).transposed(), rows.some_rows(start, i - start),
              -1);
  for (Index l = 0; l < i; ++l) rows.set(l, c, {});
  row.set(0, c, {1});
  multiply(row, inverse_root(factor.leftover.get(0, c)));

  factor.basis.push_back(c);
  factor.basic(0, c) = 1;
  for (Index j = 0; j < row.columns; j += kLanes) {
    const Words<Vector> entry = row.get_lanes(0, j), square = product(entry, entry);
    factor.leftover.set_lanes(0, j, factor.leftover.get_lanes(0, j) - square);
    const Vector share = square.hi * load(&factor.squares(0, j));
    double* inflation = &factor.inflation(0, j);
    store(inflation, load(inflation) + select(load(&factor.basic(0, j)) > 0, share, Vector{}));
  }
}

// The feature that the basis explains least, if it leaves more than `least` of its squared norm.
// Otherwise −1.
Index best_pivot(const Problem& problem, const Factor& factor, const std::vector<Index>& barred,
                 double least) {
  if (factor.rank() == factor.rows.rows) return -1;
  if (problem.intercept && factor.rank() == 0) return 0;
  Index best = -1;
  for (Index j = 1; j <= problem.p; ++j) {
    if (factor.basic(0, j) || !(factor.leftover(0, j) > least * factor.squares(0, j))) continue;
    if (std::find(barred.begin(), barred.end(), j) != barred.end()) continue;
    least = factor.leftover(0, j) / factor.squares(0, j);
    best = j;
  }
  return best;
}

// The pivots that the noise of G cannot reach, and at most `limit` of them.
Factor sure_pivots(const Problem& problem, const Products& products, Block squares,
                   const std::vector<Index>& barred, Index limit) {
  const Index capacity =
      problem.penalised() ? problem.terms() : std::min(problem.terms(), problem.n_obs);
  Factor factor = empty_factor(squares, capacity, Precision::kTwice, products.noise);
  const double least = std::max(kSurePivot, problem.tolerance * problem.tolerance);
  for (Index c; factor.rank() < limit && (c = best_pivot(problem, factor, barred, least)) >= 0;) {
    products.row(c, factor.rows.row(factor.rank()));
    eliminate(factor, c, 0);
    if (factor.largest_inflation() > kSureInflation) {
      return sure_pivots(problem, products, squares, barred, factor.rank() - 1);
    }
  }
  return factor;
}

// The pivots that remain. They are differences of nearly equal sums, so if the rows are at hand,
// the Schur complement is summed again from what the basis leaves of them.
void small_pivots(const Problem& problem, const Products& products,
                  const std::vector<Index>& barred, Factor& factor, const Threads& threads) {
  const double least = problem.tolerance * problem.tolerance;
  const Index start = factor.rank();
  if (start == factor.rows.rows) return;
  std::vector<Index> rest;
  for (Index j = 1; j < problem.width(); ++j) {
    if (j > problem.p || (!factor.basic(0, j) && factor.squares(0, j) > 0)) rest.push_back(j);
  }
  if (rest.empty() || rest.front() > problem.p) return;

  Relations relations;
  std::unique_ptr<Products> residuals;
  if (least < kSurePivot) {
    relations = relate(factor, rest, threads);
    residuals = products.of_residuals(relations, problem.ridge, threads);
  }
  if (!residuals) {
    for (Index c; (c = best_pivot(problem, factor, barred, least)) >= 0;) {
      products.row(c, factor.rows.row(factor.rank()));
      eliminate(factor, c, 0);
    }
    return;
  }
  factor.resummed = true;
  const Matrix schur(1, rest.size(), Precision::kTwice);
  const auto scatter = [&](Block to) {
    for (Index b = 0; b < schur.columns; ++b) to.set(0, rest[b], schur.get(0, b));
  };
  residuals->diagonal(schur);
  scatter(factor.leftover);
  for (Index c; (c = best_pivot(problem, factor, barred, least)) >= 0;) {
    const Index b = std::lower_bound(rest.begin(), rest.end(), c) - rest.begin();
    const Block row = factor.rows.row(factor.rank());
    residuals->row(b, schur);
    scatter(row);
    for (Index l = 0; l < start; ++l) row.set(0, factor.basis[l], -relations.k.get(l, b));
    eliminate(factor, c, start);
  }
}

}  // namespace

double Factor::largest_inflation() const {
  double largest = 0;
  for (Index j : basis) largest = inflation(0, j) <= largest ? largest : inflation(0, j);
  return std::isnan(largest) ? INFINITY : largest;
}

Matrix penalised_diagonal(const Problem& problem, const Products& products) {
  Matrix squares(1, problem.width(), Precision::kTwice);
  products.diagonal(squares);
  for (Index j = 1; j <= problem.p; ++j) {
    if (problem.ridge[j]) squares.add(0, j, {problem.ridge[j]});
  }
  return squares;
}

Factor factor_in_order(Block gram, Block squares, Index first, Index end, double noise,
                       const Threads& threads) {
  Factor factor = empty_factor(squares, end - first, gram.precision(), noise);
  for (Index left = first; left < end; left += kPivotPanel) {
    const Index start = left - first, count = std::min(kPivotPanel, end - left);
    const Block done = factor.rows.some_rows(0, start), panel = factor.rows.some_rows(start, count);
    copy(panel, gram.some_rows(left, count));
    for (Index i = 0; i < count; ++i) {
      for (Index j = 0; j < left; ++j) panel.set(i, j, {});
    }
    add_product(panel, done.part(0, left, start, count).transposed(), done, -1, threads);
    for (Index c = left; c < left + count; ++c) {
      if (!(factor.leftover(0, c) > 0)) return factor;
      eliminate(factor, c, start);
    }
  }
  return factor;
}

Factor factor_with_pivoting(const Problem& problem, const Products& products,
                            const Threads& threads) {
  const Matrix squares = penalised_diagonal(problem, products);
  // A pivot says what the columns before it leave. Those after it may explain the rest, as in
  // Kahan's matrix. Then the feature that is explained best is barred, and the basis chosen again.
  for (std::vector<Index> barred;;) {
    Factor factor = sure_pivots(problem, products, squares, barred, problem.terms());
    small_pivots(problem, products, barred, factor, threads);
    factor.rows.keep_rows(0, factor.rank());
    const double limit = 1 / (problem.tolerance * problem.tolerance);
    if (factor.rank() < 2 || factor.largest_inflation() <= limit) return factor;
    barred.push_back(*std::max_element(
        factor.basis.begin() + problem.intercept, factor.basis.end(),
        [&](Index a, Index b) { return factor.inflation(0, a) < factor.inflation(0, b); }));
  }
}

Relations relate(const Factor& factor, std::vector<Index> rest, const Threads& threads) {
  const Block rows = factor.rows.some_rows(0, factor.rank());
  Matrix k = product(gather_columns(rows, factor.basis).transposed(), gather_columns(rows, rest),
                     rows.precision(), threads);
  return {factor.basis, std::move(rest), std::move(k)};
}

}  // namespace linreg
