#include "min_norm.h"

#include "bounds.h"

namespace linreg {
namespace {

// Far below any eps. A column that moves by this much of its norm changes no fit.
constexpr double kHarmless = 1e-19;

// One step of Gauss-Jordan elimination on [c, right], at the pivot (i, j).
void clear_column(Block c, Block right, Index i, Index j, const Threads& threads) {
  const DoubleWord inverse = DoubleWord{1} / c.get(i, j);
  multiply(c.row(i), inverse);
  multiply(right.row(i), inverse);
  c.set(i, j, {1});
  const Threads one;
  parallel_for(c.rows * c.columns > 1 << 18 ? threads : one, c.rows, [&](Index l) {
    const DoubleWord multiplier = -c.get(l, j);
    if (l == i || multiplier.hi == 0) return;
    add_multiple(c.row(l), multiplier, c.row(i));
    add_multiple(right.row(l), multiplier, right.row(i));
    c.set(l, j, {});
  });
}

// The column that has the most left in the rows without a pivot, over √cost, or −1.
//
// Once the pivots span a column, what they seem to leave of it is noise. A cheap column would use
// that as a direction of its own, with a huge coefficient, so it is cleared (Hough and Vavasis,
// 1997). A column's rounding is that of all the columns that were taken from it.
Index next_column(Block c, const std::vector<Unknown>& unknowns, const std::vector<Index>& pivots,
                  double noise) {
  const Matrix work(2, c.columns, Precision::kPlain);
  double *const left = &work(0, 0), *const taken = &work(1, 0);
  for (Index i = 0; i < c.rows; ++i) {
    const double norm = pivots[i] < 0 ? 0 : unknowns[pivots[i]].norm;
    double* const to = pivots[i] < 0 ? left : taken;
    for (Index j = 0; j < c.columns; j += kLanes) {
      const Vector entry = magnitude(load(&c(i, j))), before = load(to + j);
      store(to + j, pivots[i] < 0 ? select(entry > before, entry, before) : before + norm * entry);
    }
  }
  Index best = -1;
  std::int64_t most = INT64_MIN;
  for (Index j = 0; j < c.columns; ++j) {
    const auto [cost, norm] = unknowns[j];
    const double rounding = std::min(kEliminationNoise * (norm + taken[j]), kHarmless * norm);
    if (left[j] <= std::max(noise * norm, rounding)) {
      for (Index i = 0; left[j] > 0 && i < c.rows; ++i) {
        if (pivots[i] < 0) c.set(i, j, {});
      }
      continue;
    }
    std::int64_t bits;  // Those of a float are nearly its logarithm.
    std::memcpy(&bits, left + j, sizeof bits);
    const std::int64_t size = (bits >> 20) - cost.exponent * (std::int64_t{1} << 31);
    if (size > most) best = j, most = size;
  }
  return best;
}

bool spans_rows(const Problem& problem, const Factor& factor) {
  return !problem.penalised() && factor.rank() == problem.n_obs;
}

// Rounding leaves entries in a relation for columns that take no part in it. They must be exactly
// zero, or a column in tiny units would blow them up. An entry is noise if the relation holds as
// well without its column, that is, if it is small beside what the others leave of that column.
// Returns how well the relations know a column, relative to its norm.
double drop_noise(const Problem& problem, const Factor& factor, const Relations& relations,
                  const std::vector<Solution::Column>& columns, Inverse& inverse) {
  // The misfit of a relation is seen only across the rows that the basis does not span. Where
  // those are few it may by chance be far below the rounding that the coefficients absorbed.
  constexpr double kChance = 1000;
  const Sensitivity sensitivity(factor);
  double noise = 0;
  std::vector<double> dropped(factor.rank());
  for (Index b = 0; b < relations.k.columns; ++b) {
    const Index j = relations.rest[b];
    if (columns[j].norm == 0) continue;
    const auto entry = [&](Index l) {
      return std::abs(relations.k(l, b)) * columns[factor.basis[l]].norm / columns[j].norm;
    };
    double sum = 1, squares = 1;
    for (Index l = 0; l < factor.rank(); ++l) sum += entry(l), squares += entry(l) * entry(l);
    const double unseen = factor.resummed ? 0 : factor.noise * squares;
    // What a ridge adds to the misfit is no rounding, and excuses no entry.
    double leftover = factor.leftover(0, j) - problem.ridge[j];
    for (Index l = 0; l < factor.rank(); ++l) {
      leftover -= problem.ridge[factor.basis[l]] * relations.k(l, b) * relations.k(l, b);
    }
    const double misfit = spans_rows(problem, factor)
                              ? 0
                              : std::sqrt(std::abs(leftover / factor.squares(0, j)) + unseen);
    const double seen = kChance * misfit + factor.noise * sensitivity.total * sum;
    const double most = problem.tolerance * std::sqrt(squares);
    const double slack = problem.exact ? std::min(most, seen) : most;
    for (Index l = 0; l < factor.rank(); ++l) {
      if (entry(l) > slack * std::sqrt(factor.inflation(0, factor.basis[l]))) continue;
      inverse.dropped = std::max(inverse.dropped, dropped[l] += entry(l));
      relations.k.set(l, b, {});
    }
    inverse.growth = std::max(inverse.growth, sum);
    noise = std::max(noise, std::min(problem.tolerance, slack));
  }
  return std::min(noise, 0.01 / sensitivity.total);  // More could cost the basis its rank.
}

// With the dependent columns N = B·K, all coefficients with the same w_B + K·w_N fit alike. Marks
// the terms that this leaves open, and returns the pivots among them.
std::vector<Index> mark_involved(const Relations& relations,
                                 std::vector<Solution::Column>& columns) {
  std::vector<Index> involved;
  for (Index j : relations.rest) {
    columns[j].estimable = false;
    columns[j].null_vector = generic(j) / (columns[j].norm > 0 ? columns[j].norm : 1);
  }
  for (Index l = 0; l < relations.k.rows; ++l) {
    Solution::Column& column = columns[relations.basis[l]];
    for (Index b = 0; b < relations.k.columns; ++b) {
      column.estimable &= relations.k(l, b) == 0;
      column.null_vector -= relations.k(l, b) * columns[relations.rest[b]].null_vector;
    }
    if (!column.estimable) involved.push_back(l);
  }
  return involved;
}

// The rows [I K] of the pivots `involved`. Each is multiplied by what the others leave of its
// pivot, so that all the entries of a column have the same noise.
Matrix equations_of(const Factor& factor, const Relations& relations,
                    const std::vector<Index>& involved, Index terms) {
  Matrix c(involved.size(), terms, Precision::kTwice);
  for (Index i = 0; i < c.rows; ++i) {
    const Index j = relations.basis[involved[i]];
    c(i, j) = std::sqrt(factor.squares(0, j) / factor.inflation(0, j));
    for (Index b = 0; b < relations.k.columns; ++b) {
      c.set(i, relations.rest[b], relations.k.get(involved[i], b) * c(i, j));
    }
  }
  return c;
}

// Sets `lifted`. For each row f of F, that is the cheapest w with c·w = c·f, where the equations c
// say that two sets of coefficients fit alike.
void lift(const Problem& problem, const Products& products, const std::vector<int>& exponents,
          const Factor& factor, const Relations& relations, std::vector<Solution::Column>& columns,
          Inverse& inverse, const Threads& threads) {
  const double noise = drop_noise(problem, factor, relations, columns, inverse);
  const std::vector<Index> involved = mark_involved(relations, columns);
  std::vector<Unknown> unknowns;
  for (Index j = 0; j <= problem.p; ++j)
    unknowns.push_back({cost_of(problem, exponents, j), columns[j].norm});

  // Independent rows are such equations themselves, and exact, where K has lost digits as κ² does.
  const bool exact = problem.exact && products.with_rows() && spans_rows(problem, factor);
  Matrix c = exact ? products.with_rows()->balanced(1 + problem.p)
                   : equations_of(factor, relations, involved, 1 + problem.p);
  for (Index i = 0; !problem.intercept && i < c.rows; ++i) c.set(i, 0, {});
  const Matrix targets = product_transposed(inverse.basic, c, Precision::kTwice, threads);
  inverse.lifted =
      minimum_norm(std::move(c), unknowns, targets, exact ? 0 : noise, threads).solutions;
  for (Index j : relations.basis) {
    for (Index i = 0; !exact && columns[j].estimable && i < targets.rows; ++i) {
      inverse.lifted.set(i, j, inverse.basic.get(i, j));
    }
  }
}

}  // namespace

Cost cost_of(const Problem& problem, const std::vector<int>& exponents, Index j) {
  if (problem.has_ridge(j)) return Cost::of(problem.given_ridge[j], exponents[j]);
  return j ? Cost::of(1, exponents[j] - kNoCost.exponent / 4) : kNoCost;
}

// Elimination with complete pivoting makes the cheapest columns the unit vectors of c, which moves
// the spread of the units out of the problem (Peters and Wilkinson, 1970). At the minimum,
// w = Hᵀs for H(i, j) = c(i, j)·cost(pivot i)/cost(j), and (cHᵀ)s = z. That matrix is diagonally
// similar to I + SSᵀ for an S with small entries, so it needs no pivoting.
Shortest minimum_norm(Matrix c, const std::vector<Unknown>& unknowns, Block targets, double noise,
                      const Threads& threads) {
  const Index m = c.rows;
  const Matrix right(m, targets.rows, Precision::kTwice);
  for (Index i = 0; i < m; ++i) {
    for (Index o = 0; o < targets.rows; ++o) right.set(i, o, targets.get(o, i));
  }
  std::vector<Index> pivots(m, -1);
  for (Index j; (j = next_column(c, unknowns, pivots, noise)) >= 0;) {
    const auto size = [&](Index i) { return pivots[i] < 0 ? std::abs(c(i, j)) : -1; };
    Index largest = 0;
    for (Index i = 1; i < m; ++i) largest = size(i) > size(largest) ? i : largest;
    pivots[largest] = j;
    clear_column(c, right, largest, j, threads);
  }

  const Matrix h(m, c.columns, Precision::kTwice);
  for (Index i = 0; i < m; ++i) {
    for (Index j = 0; pivots[i] >= 0 && j < c.columns; ++j) {
      if (c(i, j) == 0) continue;
      const Cost own = unknowns[pivots[i]].cost, other = unknowns[j].cost;
      const DoubleWord entry = c.get(i, j) * own.mantissa / DoubleWord{other.mantissa};
      h.set(i, j, scaled(entry, own.exponent - other.exponent));
    }
  }
  const Matrix system = product_transposed(c, h, Precision::kTwice, threads);
  c = Matrix();
  for (Index i = 0; i < m; ++i) {
    if (pivots[i] >= 0) clear_column(system, right, i, i, threads);
  }
  return {product(right.transposed(), h, Precision::kTwice, threads), std::move(pivots)};
}

void add_dropped_error(const Problem& problem, double dropped, Solution& solution) {
  for (Index o = 0; dropped > 0 && o < problem.k; ++o) {
    const TermSizes terms(problem, solution.columns, solution.coef.row(o));
    const double y_norm = solution.columns[problem.output(o)].norm;
    solution.outputs[o].error += 4 * dropped * std::max(terms.largest, y_norm);
  }
}

Inverse invert(const Problem& problem, const Products& products, const std::vector<int>& exponents,
               Factor& factor, std::vector<Solution::Column>& columns, const Threads& threads) {
  const Index rank = factor.rank();
  std::vector<Index> dependent;
  for (Index j = 1; j <= problem.p; ++j) {
    if (!factor.basic(0, j)) dependent.push_back(j);
  }
  const Relations relations = dependent.empty() ? Relations() : relate(factor, dependent, threads);

  Inverse inverse{std::move(factor.rows), {}, Matrix(rank, problem.k, Precision::kTwice)};
  for (Index i = 0; i < rank; ++i) {
    for (Index o = 0; o < problem.k; ++o) {
      inverse.fitted.set(i, o, inverse.basic.get(i, problem.output(o)));
      inverse.basic.set(i, problem.output(o), {});
    }
    for (Index j : dependent) inverse.basic.set(i, j, {});
    if (!problem.intercept) inverse.basic.set(i, 0, {});
  }
  inverse.basic.columns = 1 + problem.p;
  if (!dependent.empty()) {
    lift(problem, products, exponents, factor, relations, columns, inverse, threads);
  }
  return inverse;
}

}  // namespace linreg
