#include "constrained/search.h"

#include <optional>

#include "constrained/active_set.h"
#include "constrained/crowded.h"

namespace linreg::constrained {
namespace {

enum Argument { kFactor, kRidge, kSlope, kLower, kUpper, kMatrix, kTarget, kStart, kData };

Values row_of(Table table, Index i) {
  Values row(table.columns);
  for (Index j = 0; j < table.columns; ++j) row[j] = table(i, j);
  return row;
}

Values values_of(const Array& array) { return row_of(Table(array).transposed(), 0); }

void write(const Array& array, Index i, Index j, double value) {
  if (array.type == Type::kFloat32) {
    array.at<float>(i, j) = value;
  } else {
    array.at<double>(i, j) = value;
  }
}

// Writes the fields of Python's `Point`, at slope i.
void write_point(const Point& point, const Quadratic& quadratic, Index i, const Array* results) {
  for (Index j = 0; j < quadratic.p; ++j) {
    write(results[0], i, j, point.coef[j].hi);
    write(results[3], i, j, point.descent[j]);
    write(results[5], i, j, point.sensitivity[j]);
    results[6].at<bool>(i, j) = point.free[j];
    results[7].at<bool>(i, j) = point.parked[j];
  }
  for (std::size_t j = 0; j < point.multipliers.size(); ++j) {
    write(results[4], i, j, point.multipliers[j].hi);
  }
  write(results[1], i, 0, quadratic.intercept(point.coef).hi);
  write(results[2], i, 0, point.rss);
  write(results[8], i, 0, point.change);
  write(results[9], i, 0, point.amplification);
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
  for (Index i = 0; i < slopes.rows; ++i) {
    program.slope = row_of(slopes, i);
    if (!crowded) active_set.solve(call.options[2]);
    if (point.outcome == Outcome::kCrowded && quadratic.wide) {
      crowded.emplace(quadratic, program, call.threads);
    }
    if (crowded) crowded->solve(point);
    write_point(point, quadratic, i, call.results);
  }
}

}  // namespace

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
                            call.options[0]);
  search(quadratic, call);
}

}  // namespace linreg::constrained
