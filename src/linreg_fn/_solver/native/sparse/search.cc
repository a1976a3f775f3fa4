#include "sparse/search.h"

#include <optional>

#include "sparse/active_set.h"
#include "sparse/crowded.h"

namespace linreg::sparse {
namespace {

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
    results[6].at<bool>(i, j) = point.free[j];
    results[7].at<bool>(i, j) = point.parked[j];
  }
  for (std::size_t j = 0; j < point.multipliers.size(); ++j) {
    write(results[4], i, j, point.multipliers[j].hi);
    write(results[5], i, j, point.sensitivity[j]);
  }
  const double noise =
      std::pow(kDependence * quadratic.eps, 2) * quadratic.size(quadratic.norm, point.coef);
  write(results[1], i, 0, quadratic.intercept(point.coef).hi);
  write(results[2], i, 0, point.rss);
  write(results[8], i, 0, 2 * point.change + (1 + point.amplification) * noise);
  results[9].at<std::int32_t>(i) = static_cast<std::int32_t>(point.outcome);
}

}  // namespace

void search(const Call& call) {
  const Array* const given = call.arguments;
  const Table data(given[0]), slopes(given[4]), matrix(given[7]);
  const Index p = slopes.columns, q = matrix.rows;
  require(p > 0 && data.columns == p + 2, "the data must have the columns [1, x, y]");
  require(given[2].present ? data.rows > 0 : given[1].present && data.rows == p + 2,
          "the data must be rows with weights, or a square matrix in two words");
  const Quadratic quadratic(data, Table(given[1]), Table(given[2]), values_of(given[3]),
                            call.options[0]);
  Program program{{}, values_of(given[5]), values_of(given[6]), {}, values_of(given[8])};
  for (Index i = 0; i < q; ++i) program.matrix.push_back(row_of(matrix, i));
  Point point(values_of(given[9]), q);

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

}  // namespace linreg::sparse
