#include "constrained/search.h"

#include <optional>

#include "constrained/active_set.h"
#include "constrained/crowded.h"

namespace linreg::constrained {
namespace {

// A screen costs about as much to make as it saves at so many slopes.
constexpr Index kLeastScreened = 4;

enum Argument { kFactor, kRidge, kSlope, kLower, kUpper, kMatrix, kTarget, kStart, kData };

Values row_of(Table table, Index i) {
  Values row(table.columns);
  for (Index j = 0; j < table.columns; ++j) row[j] = table(i, j);
  return row;
}

Values values_of(const Array& array) { return row_of(Table(array).transposed(), 0); }

// Writes the fields of Python's `Point`, at slope i.
void write_point(const Point& point, const Quadratic& quadratic, Index i, const Array* results) {
  for (Index j = 0; j < quadratic.p; ++j) {
    results[0].put(point.coef[j].hi, i, j);
    results[3].put(point.descent[j], i, j);
    results[5].put(point.sensitivity[j], i, j);
    results[6].at<bool>(i, j) = point.free[j];
    results[7].at<bool>(i, j) = point.parked[j];
  }
  for (std::size_t j = 0; j < point.multipliers.size(); ++j) {
    results[4].put(point.multipliers[j].hi, i, j);
  }
  results[1].put(quadratic.intercept(Terms(point.coef)).hi, i);
  results[2].put(point.rss, i);
  results[8].put(point.change, i);
  results[9].put(point.amplification, i);
  results[10].at<std::int32_t>(i) = static_cast<std::int32_t>(point.outcome);
}

Values factors_of(const Array* given) {
  const Index p = given[kRidge].shape[0];
  require(p > 0 && given[kFactor].shape[0] == p + 2, "the data must have the columns [1, x, y]");
  return values_of(given[kFactor]);
}

void search(const Quadratic& quadratic, const Call& call) {
  const Array* const given = call.arguments;
  const Table slopes(given[kSlope]), matrix(given[kMatrix]);
  Program program{
      {}, values_of(given[kLower]), values_of(given[kUpper]), {}, values_of(given[kTarget])};
  for (Index i = 0; i < matrix.rows; ++i) program.matrix.push_back(row_of(matrix, i));
  Point point(values_of(given[kStart]), matrix.rows);

  ActiveSet active_set(quadratic, program, point, call.options[1]);
  std::optional<Crowded> crowded;
  const bool screens = quadratic.wide && !matrix.rows && slopes.rows >= kLeastScreened &&
                       quadratic.n < Screen::kMostRows;
  const auto screen = screens ? std::make_unique<Screen>(quadratic, call.threads) : nullptr;
  for (Index i = 0; i < slopes.rows; ++i) {
    program.slope = row_of(slopes, i);
    if (!crowded) active_set.solve(call.options[2], screen.get());
    if (point.outcome == Outcome::kCrowded && quadratic.wide) {
      crowded.emplace(quadratic, program, call.threads);
    }
    if (crowded) crowded->solve(point);
    write_point(point, quadratic, i, call.results);
  }
}

}  // namespace

void column_norms(const Call& call) {
  const Table x(call.arguments[0]);
  const Values weights = values_of(call.arguments[1]);
  const Matrix row(1, x.columns, Precision::kPlain);
  Values factor(x.columns, 1), squares(x.columns), largest(x.columns);
  const auto sum = [&] {
    for (Index i = 0; i < x.rows; ++i) {
      checkpoint(x.columns);
      read_table(row, x.part(i, 0, 1, x.columns));
      const double root = std::sqrt(weights[i]);
      for (Index j = 0; j < x.columns; ++j) {
        const double entry = std::abs(root * row.hi[j]) * factor[j];
        squares[j] += entry * entry;
        largest[j] = largest[j] < entry ? entry : largest[j];
      }
    }
  };
  sum();
  // A column whose squares are out of range is brought to a largest entry of about 1.
  bool again = false;
  for (Index j = 0; j < x.columns; ++j) {
    if (!std::isnormal(largest[j]) || (squares[j] > 1 / kSafeRange && squares[j] < kSafeRange))
      continue;
    factor[j] = scaled(1.0, -std::ilogb(largest[j]));
    again = true;
  }
  if (again) squares.assign(x.columns, 0), sum();
  for (Index j = 0; j < x.columns; ++j) {
    call.results[0].put(std::sqrt(squares[j]) / factor[j], j);
  }
}

void search_sums(const Call& call) {
  const Array *given = call.arguments, *sums = given + kData;
  const Quadratic quadratic(sums[0], Table(sums[1])(0), factors_of(given), values_of(given[kRidge]),
                            call.options[0]);
  search(quadratic, call);
}

void search_rows(const Call& call) {
  const Array *given = call.arguments, *rows = given + kData;
  require(rows[0].shape[0] > 0, "there must be a row");
  const Table x(rows[0]), y(rows[1]), weights(rows[2]);
  const Quadratic quadratic(x, y, weights, factors_of(given), values_of(given[kRidge]),
                            call.options[0], call.threads);
  search(quadratic, call);
}

}  // namespace linreg::constrained
