// Without a ridge, a wide problem takes the steps of a tall one, on the rows of G that it needs.
//
// With one, G + ridge has a rank above n, and cannot be factored in the room of the data. But with
// the residuals e as unknowns, the fit is the solution of A·w + e = y that has the least
// Σ ridge·w² + Σ weight·e². So:
//
// 1. Find that solution, as the map P from y to w. Every ridge counts in it, however small.
// 2. Find from P what the other columns leave of each, which is the verdict on the rank.
// 3. If that is deficient, count the rank, and solve again without what is rounding in the columns.
#include "wide.h"

#include "bounds.h"
#include "min_norm.h"
#include "solve.h"
#include "statistics.h"

namespace linreg {
namespace {

// The problem, with its live rows.
struct Wide {
  const Problem& problem;
  const RowProducts& products;
  const std::vector<int>& exponents;
  const Threads& threads;
};

RowProducts read_rows(const Design& design, const std::vector<Index>& live) {
  const Index n = live.size();
  Matrix rows(n, design.width(), Precision::kPlain);
  std::vector<double> weights(n, 1);
  for (Index first = 0, end = 0; first < n; first = end) {  // In runs of adjacent rows.
    while (end < n && live[end] - end == live[first] - first) ++end;
    design.read(live[first], rows.some_rows(first, end - first),
                {&weights[first], nullptr, 1, n - first});
  }
  return {std::move(rows), std::move(weights)};
}

// Whether √ridge is within `share` of the norm of column j. So it is where there is none.
bool ridge_is_below(double share, const Problem& problem, const Solution& solution, Index j) {
  return std::sqrt(problem.ridge[j]) <= share * solution.columns[j].norm;
}

// Whether column j has a ridge that G + ridge would lose in plain precision.
bool has_small_ridge(const Problem& problem, const Solution& solution, Index j) {
  return problem.has_ridge(j) && ridge_is_below(std::sqrt(problem.eps), problem, solution, j);
}

// The factor of some terms alone.
struct Part {
  std::vector<Index> terms;               // The ones column first, as in any problem.
  std::vector<Solution::Column> columns;  // One for each of those.
  Matrix whitener;                        // With a column for each term of the whole.
  double dropped = 0;                     // As in `Inverse`.

  // The rank of the whole, if the other terms are independent.
  Index rank(const Problem& whole) const { return whitener.rows + 1 + whole.p - terms.size(); }

  void copy_verdicts(Solution& solution) const {
    for (Index j = 0; j < Index(terms.size()); ++j) {
      solution.columns[terms[j]].estimable = columns[j].estimable;
      solution.columns[terms[j]].null_vector = columns[j].null_vector;
    }
  }
};

// That of the ones, and of the features for which `chosen` is true.
template <class Chosen>
Part factor_part(const Wide& wide, bool with_ridge, Chosen chosen) {
  const Problem& whole = wide.problem;
  Part part;
  Problem problem{0, 0, whole.n_obs, whole.intercept, whole.eps, {}};
  problem.tolerance = whole.tolerance;
  problem.exact = whole.exact;
  std::vector<int> exponents;
  for (Index j = 0; j <= whole.p; ++j) {
    if (j > 0 && !chosen(j)) continue;
    part.terms.push_back(j);
    exponents.push_back(wide.exponents[j]);
    problem.ridge.push_back(with_ridge ? whole.ridge[j] : 0);
    if (with_ridge) problem.given_ridge.push_back(whole.given_ridge[j]);
  }
  problem.p = part.terms.size() - 1;
  const RowProducts products(gather_columns(wide.products.rows(), part.terms),
                             wide.products.weights());
  part.columns = describe_columns(problem, products).columns;
  Factor factor = factor_with_pivoting(problem, products, wide.threads);
  const Inverse inverse = invert(problem, products, exponents, factor, part.columns, wide.threads);
  part.dropped = inverse.dropped;
  part.whitener = Matrix(factor.rank(), 1 + whole.p, Precision::kTwice);
  for (Index i = 0; i < factor.rank(); ++i) {
    for (Index j = 0; j <= problem.p; ++j) {
      part.whitener.set(i, part.terms[j], inverse.whitener().get(i, j));
    }
  }
  return part;
}

// Step 1, where the columns that have a ridge are known to within `noise` of their norms. The
// others enter by an orthonormal basis, at no cost.
Solution solve_augmented(const Wide& wide, double noise) {
  const Part free = factor_part(wide, false, [&](Index j) { return !wide.problem.has_ridge(j); });
  const auto& [problem, products, exponents, threads] = wide;
  const Block a = products.rows(), f = free.whitener;
  const Index n = a.rows, q = 1 + problem.p;
  Solution solution = describe_columns(problem, products);

  // The unknowns are w, then e, then the basis's coefficients.
  Matrix c(n, q + n + f.rows, Precision::kTwice);
  const Matrix basis = product_transposed(f, a, Precision::kTwice, threads);
  const Matrix identity(n, n, Precision::kPlain);
  std::vector<Unknown> unknowns(c.columns, {kNoCost, 1});
  for (Index j = 1; j < q; ++j)
    unknowns[j] = {cost_of(problem, exponents, j), solution.columns[j].norm};
  for (Index i = 0; i < n; ++i) {
    const double unit = products.unit(i);
    for (Index j = 1; j < q; ++j) c.set(i, j, a.get(i, j) * (problem.has_ridge(j) ? unit : 0));
    for (Index l = 0; l < f.rows; ++l) c.set(i, q + n + l, basis.get(l, i) * unit);
    c(i, q + i) = identity(i, i) = unit;
    unknowns[q + i] = {Cost::of(products.weights()[i]), unit};
  }
  const Shortest shortest = minimum_norm(std::move(c), unknowns, identity, noise, threads);

  const Block of_each_row = shortest.solutions;
  Matrix map(n, q, Precision::kTwice);
  const Matrix targets(problem.k, n, Precision::kTwice);
  for (Index i = 0; i < n; ++i) {
    for (Index j = 1; j < q; ++j) map.set(i, j, of_each_row.get(i, j));
    for (Index o = 0; o < problem.k; ++o) targets.set(o, i, a.get(i, problem.output(o)));
  }
  add_product(map, of_each_row.part(0, q + n, n, f.rows), f, 1, threads);
  solution.coef = product(targets, map, Precision::kTwice, threads);
  const Matrix solved = product(targets, of_each_row, Precision::kTwice, threads);
  solution.residual = Matrix(problem.k, n, Precision::kPlain);
  for (Index i = 0; i < n; ++i) {
    multiply(map.row(i), inverse_root({products.weights()[i]}));
    for (Index o = 0; o < problem.k; ++o) {
      solution.residual(o, i) = std::sqrt(products.weights()[i]) * solved(o, q + i);
      solution.outputs[o].rss += solution.residual(o, i) * solution.residual(o, i);
    }
  }
  solution.pseudoinverse = std::move(map);
  add_dropped_error(problem, free.dropped, solution);
  free.copy_verdicts(solution);
  solution.rank = free.rank(problem);

  // A derivative divides by the ridge of each feature that the whitener lacks, which costs it
  // eps²/ridge. So the pivots whose ridge is below eps, and which the data determine, join it.
  std::vector<bool> joins(q);
  for (Index j : shortest.pivots) {
    if (j < q) joins[j] = has_small_ridge(problem, solution, j);
  }
  const auto whitened = [&](Index j) { return joins[j] || !wide.problem.has_ridge(j); };
  solution.whitener = std::count(joins.begin(), joins.end(), true)
                          ? factor_part(wide, true, whitened).whitener
                          : copy_of(f, Precision::kPlain);
  solution.whitener.keep_rows(problem.intercept, solution.whitener.rows - problem.intercept);
  return solution;
}

// Step 2: the diagonal of (G + ridge)⁻¹, for columns of norm 1. With H = PA, that inverse is
//
//     (I − H)·ridge⁻¹ = PPᵀ + (I − H)·ridge⁻¹·(I − H)ᵀ.
//
// The first form cancels where the leverage Hⱼⱼ is near 1. The second is a sum of squares, and
// costs a row of H. The leverages add up to at most n, so under 2n of them are above one half.
std::vector<double> inflation_of(const Wide& wide, const Solution& solution) {
  const Problem& problem = wide.problem;
  const Block p = solution.pseudoinverse, a = wide.products.rows();
  const Matrix sums(2, p.columns, Precision::kTwice);
  const Block leverage = sums.row(0), squares = sums.row(1);
  std::vector<DoubleWord> roots;
  for (Index i = 0; i < p.rows; ++i) {
    const double weight = wide.products.weights()[i];
    roots.push_back(inverse_root({weight}) * weight);
    for (Index j = 0; j < p.columns; j += kLanes) {
      const Words<Vector> entry = p.get_lanes(i, j);
      const Words<Vector> term = product(entry, product(broadcast(roots[i]), load(&a(i, j))));
      leverage.set_lanes(0, j, leverage.get_lanes(0, j) + term);
      store(&squares(0, j), load(&squares(0, j)) + entry.hi * entry.hi);
    }
  }
  // A ridge counts as at least this. A smaller one gives no other verdict, and would blow up noise.
  const auto ridge = [&](Index j) {
    return std::max(problem.ridge[j], std::pow(problem.eps / 1000 * solution.columns[j].norm, 2));
  };
  std::vector<double> inflation(p.columns);
  const Matrix column(1, p.rows, Precision::kTwice);
  for (Index j = 0; j < p.columns; ++j) {
    double entry = squares(0, j);
    if (leverage(0, j) > 0.5) {
      for (Index i = 0; i < p.rows; ++i) column.set(0, i, p.get(i, j) * roots[i]);
      const Matrix h =
          product(column, a.part(0, 0, p.rows, p.columns), Precision::kTwice, wide.threads);
      h.add(0, j, {-1});
      for (Index l = 1; l < p.columns; ++l) {
        if (problem.has_ridge(l) && h(0, l) != 0) entry += h(0, l) * h(0, l) / ridge(l);
      }
    } else if (problem.has_ridge(j) && ridge(j) > 0) {
      entry = (1 - leverage(0, j)) / ridge(j);
    }
    inflation[j] = entry * solution.columns[j].norm * solution.columns[j].norm;
  }
  return inflation;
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

// Step 3. A ridge that is below the rounding of its column does not make that column independent,
// so the rank is that of the columns whose ridge is lost, and one for each other. Nor does it hold
// back a coefficient that would fit the rounding, so the solution is that of a design without it.
Solution solve_deficient(const Wide& wide, const Solution& exact) {
  const Problem& problem = wide.problem;
  const Part lost = factor_part(
      wide, false, [&](Index j) { return ridge_is_below(problem.tolerance, problem, exact, j); });
  Solution solution = solve_augmented(wide, problem.tolerance);
  lost.copy_verdicts(solution);
  solution.rank = std::min({lost.rank(problem), exact.rank, problem.terms() - 1});
  return solution;
}

// The error of the estimable terms of `solution` is at most that of `other`, plus the gap.
void bound_by(const Problem& problem, const Solution& other, Solution& solution) {
  for (Index o = 0; o < problem.k; ++o) {
    double gap = 0;
    for (Index j = 0; j <= problem.p; ++j) {
      const Solution::Column& column = solution.columns[j];
      const double change = (solution.coef.get(o, j) - other.coef.get(o, j)).hi;
      if (column.estimable) gap = std::max(gap, std::abs(change) * column.norm);
    }
    solution.outputs[o].error = other.outputs[o].error + gap;
  }
}

// `quick` is the solution of the dual form, if that has one.
Solution solve_penalised(const Wide& wide, std::optional<Solution> quick) {
  const Problem& problem = wide.problem;
  Solution exact = quick ? std::move(*quick) : solve_augmented(wide, 0);
  const std::vector<double> inflation = inflation_of(wide, exact);
  if (!quick) bound_augmented(problem, inflation, exact);

  const auto dependent = [&](double entry) { return std::sqrt(entry) * problem.tolerance > 1; };
  if (std::none_of(inflation.begin(), inflation.end(), dependent)) {
    if (exact.rank == problem.terms()) exact.condition = ridge_condition(problem, exact, inflation);
    return exact;
  }
  Solution solution = solve_deficient(wide, exact);
  for (Index j = 0; j <= problem.p; ++j) solution.columns[j].estimable &= !dependent(inflation[j]);
  bound_by(problem, exact, solution);
  return solution;
}

}  // namespace

// R = F·G has a row for each pivot of G alone, and the same products as the data but for the rss.
void restore_lost_ridge(const Problem& problem, const Products& products,
                        const std::vector<int>& exponents, Solution& solution,
                        const Threads& threads) {
  bool small = false;
  for (Index j = 1; j <= problem.p; ++j) small |= has_small_ridge(problem, solution, j);
  if (!small) return;
  Problem data = problem;
  data.ridge.assign(problem.width(), 0);
  data.given_ridge.clear();
  Factor factor = factor_with_pivoting(data, products, threads);
  if (factor.rank() == 0) return;
  const Matrix of_basis(factor.rank(), problem.width(), Precision::kTwice);
  for (Index l = 0; l < factor.rank(); ++l) products.row(factor.basis[l], of_basis.row(l));
  const Matrix triangle =
      product(gather_columns(factor.rows, factor.basis), gather_columns(of_basis, factor.basis),
              Precision::kTwice, threads);
  for (Index i = 0; i < factor.rank(); ++i) {
    for (Index l = 0; l < factor.rank(); ++l) {
      factor.rows.set(i, factor.basis[l], l < i ? DoubleWord{} : triangle.get(i, l));
    }
  }
  const RowProducts rows(std::move(factor.rows), std::vector<double>(factor.rank(), 1));
  Problem few = problem;
  few.n_obs = factor.rank();
  few.exact = false;
  Solution other = solve_augmented({few, rows, exponents, threads}, problem.tolerance);
  std::swap(solution.coef, other.coef);
  other.outputs = solution.outputs;
  bound_by(problem, other, solution);
}

Solution solve_wide(Problem& problem, Design& design, bool pseudoinverse, const Threads& threads) {
  std::vector<Index> live = design.live_rows();
  RowProducts products = read_rows(design, live);
  const Matrix squares(1, design.width(), Precision::kPlain);
  products.diagonal(squares);
  const Design::Range range = design.bring_into_range(squares);
  if (range == Design::Range::kNotFinite) return unsolved(Status::kInvalidInput);
  const bool raised = !scale_ridge(problem, design.exponents).empty();

  std::optional<Solution> solution;
  if (raised || range == Design::Range::kChanged) {
    products = read_rows(design, live);
  } else {
    solution = solve_dual(problem, products, pseudoinverse, threads);
  }
  if (!solution && !pseudoinverse) {
    return solve_factored(problem, products, factor_with_pivoting(problem, products, threads),
                          design.exponents, &design, threads);
  }
  if (!solution || problem.penalised()) {
    solution = solve_penalised({problem, products, design.exponents, threads}, std::move(solution));
  }
  solution->status = solution->rank < problem.terms() ? Status::kRankDeficient : Status::kOk;
  solution->live = std::move(live);
  explain(problem, products, *solution, threads);
  return std::move(*solution);
}

}  // namespace linreg
