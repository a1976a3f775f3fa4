#include "min_norm.h"

#include "bounds.h"

namespace linreg {
namespace {

// One step of Gauss-Jordan elimination on [c, right], at the pivot (i, j). It calls changed(l) for
// each other row that it alters.
template <class Changed>
void clear_column(Block c, Block right, Index i, Index j, double noise, const Threads& threads,
                  Changed changed) {
  const DoubleWord inverse = DoubleWord{1} / c.get(i, j);
  multiply(c.row(i), inverse);
  multiply(right.row(i), inverse);
  c.set(i, j, {1});
  const Threads one;
  parallel_for(c.rows * c.columns > 1 << 18 ? threads : one, c.rows, [&](Index l) {
    const DoubleWord multiplier = -c.get(l, j);
    if (l == i || multiplier.hi == 0) return;
    for (Index b = 0; b < c.columns; b += kLanes) {
      const Words<Vector> term = product(c.get_lanes(i, b), broadcast(multiplier));
      const Words<Vector> sum = c.get_lanes(l, b) + term;
      const auto real = magnitude(sum.hi) > noise * magnitude(term.hi);
      c.set_lanes(l, b, {select(real, sum.hi, Vector{}), select(real, sum.lo, Vector{})});
    }
    c.set(l, j, {});
    add_multiple(right.row(l), multiplier, right.row(i));
    changed(l);
  });
}

struct Candidate {
  Index column = -1;
  std::int64_t size = INT64_MIN;
};

// The entry of a row that is largest over √cost. The bits of a float are nearly its logarithm.
Candidate largest_entry(Block row, const std::vector<Cost>& costs) {
  Candidate best;
  for (Index j = 0; j < row.columns; ++j) {
    const double entry = std::abs(row(0, j));
    std::int64_t bits;
    std::memcpy(&bits, &entry, sizeof bits);
    const std::int64_t size = (bits >> 20) - costs[j].exponent * (std::int64_t{1} << 31);
    if (entry > 0 && size > best.size) best = {j, size};
  }
  return best;
}

// Rounding leaves entries in a relation for columns that take no part in it. They must be exactly
// zero, or a column in tiny units would blow them up. An entry is noise if the relation holds as
// well without its column, that is, if it is small beside what the others leave of that column.
// Returns the relative noise of the entries that stay.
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
    const bool spans_rows = !problem.penalised() && factor.rank() == problem.n_obs;
    const double unseen = factor.resummed ? 0 : factor.noise * squares;
    const double misfit =
        spans_rows ? 0 : std::sqrt(std::abs(factor.leftover(0, j) / factor.squares(0, j)) + unseen);
    const double slack = std::min(problem.tolerance * std::sqrt(squares),
                                  kChance * misfit + factor.noise * sensitivity.total * sum);
    for (Index l = 0; l < factor.rank(); ++l) {
      if (entry(l) > slack * std::sqrt(factor.inflation(0, factor.basis[l]))) continue;
      inverse.dropped = std::max(inverse.dropped, dropped[l] += entry(l));
      relations.k.set(l, b, {});
    }
    inverse.growth = std::max(inverse.growth, sum);
    noise = std::max(noise, std::min(problem.tolerance, slack * sensitivity.largest));
  }
  return noise;
}

// With the dependent columns N = B·K, all coefficients with the same w_B + K·w_N fit alike.
void lift(const Problem& problem, const std::vector<int>& exponents, const Relations& relations,
          double noise, std::vector<Solution::Column>& columns, Inverse& inverse,
          const Threads& threads) {
  std::vector<Index> involved;  // Pivots that take part in a relation.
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

  // Each equation is scaled by its pivot's norm, so that they compare.
  inverse.lifted = copy_of(inverse.basic, Precision::kTwice);
  Matrix c(involved.size(), problem.width(), Precision::kTwice);
  const Matrix targets(inverse.basic.rows, involved.size(), Precision::kTwice);
  for (Index i = 0; i < c.rows; ++i) {
    const Index l = involved[i], j = relations.basis[l];
    c(i, j) = columns[j].norm;
    for (Index b = 0; b < relations.k.columns; ++b) {
      c.set(i, relations.rest[b], relations.k.get(l, b) * columns[j].norm);
    }
    for (Index row = 0; row < targets.rows; ++row) {
      targets.set(row, i, inverse.basic.get(row, j) * columns[j].norm);
      inverse.lifted.set(row, j, {});
    }
  }
  std::vector<Cost> costs{kNoCost};  // The intercept is no part of the norm.
  for (Index j = 1; j < problem.width(); ++j) costs.push_back({1, -2 * exponents[j]});
  add_multiple(inverse.lifted, {1}, minimum_norm(std::move(c), costs, targets, noise, threads));
}

}  // namespace

// Elimination with complete pivoting makes the cheapest columns the unit vectors of c, which moves
// the spread of the units out of the problem (Peters and Wilkinson, 1970). At the minimum,
// w = Hᵀs for H(i, j) = c(i, j)·cost(pivot i)/cost(j), and (cHᵀ)s = z. That matrix is diagonally
// similar to I + SSᵀ for an S with small entries, so it needs no pivoting.
Matrix minimum_norm(Matrix c, const std::vector<Cost>& costs, Block targets, double noise,
                    const Threads& threads) {
  const Index m = c.rows;
  const Matrix right(m, targets.rows, Precision::kTwice);
  std::vector<Candidate> candidates(m);
  std::vector<Index> pivots(m, -1);
  const auto review = [&](Index i) {
    candidates[i] = pivots[i] < 0 ? largest_entry(c.row(i), costs) : Candidate();
  };
  for (Index i = 0; i < m; ++i) {
    for (Index o = 0; o < targets.rows; ++o) right.set(i, o, targets.get(o, i));
    review(i);
  }
  for (Index step = 0; step < m; ++step) {
    const auto best = std::max_element(candidates.begin(), candidates.end(),
                                       [](auto a, auto b) { return a.size < b.size; });
    if (best->column < 0) break;
    const Index i = best - candidates.begin();
    pivots[i] = best->column;
    review(i);
    clear_column(c, right, i, pivots[i], noise, threads, review);
  }

  const Matrix h(m, c.columns, Precision::kTwice);
  for (Index i = 0; i < m; ++i) {
    for (Index j = 0; pivots[i] >= 0 && j < c.columns; ++j) {
      if (c(i, j) == 0) continue;
      const Cost own = costs[pivots[i]], other = costs[j];
      const DoubleWord entry = c.get(i, j) * own.mantissa / DoubleWord{other.mantissa};
      h.set(i, j, scaled(entry, own.exponent - other.exponent));
    }
  }
  const Matrix system = product_transposed(c, h, Precision::kTwice, threads);
  c = Matrix();
  for (Index i = 0; i < m; ++i) {
    if (pivots[i] >= 0) clear_column(system, right, i, i, 0, threads, [](Index) {});
  }
  return product(right.transposed(), h, Precision::kTwice, threads);
}

void add_dropped_error(const Problem& problem, double dropped, Solution& solution) {
  for (Index o = 0; dropped > 0 && o < problem.k; ++o) {
    const TermSizes terms(problem, solution.columns, solution.coef.row(o));
    const double y_norm = solution.columns[problem.output(o)].norm;
    solution.outputs[o].error += 4 * dropped * std::max(terms.largest, y_norm);
  }
}

Inverse invert(const Problem& problem, const std::vector<int>& exponents, Factor& factor,
               std::vector<Solution::Column>& columns, const Threads& threads) {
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
  if (!dependent.empty()) {
    const double noise = drop_noise(problem, factor, relations, columns, inverse);
    lift(problem, exponents, relations, noise, columns, inverse, threads);
  }
  return inverse;
}

}  // namespace linreg
