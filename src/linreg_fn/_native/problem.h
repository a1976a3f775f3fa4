// A least-squares problem apart from its rows, and its solution. Both are in the solver's units,
// where column j of A = [1, x, y] is divided by 2^exponents[j]. Every vector has an entry for each
// of those columns, and every matrix a column for each of the first 1 + p, unless it says
// otherwise.
#pragma once

#include <vector>

#include "numerics/matrix.h"

namespace linreg {

// A column is dependent if the others leave less than this many eps of its norm. The contract
// allows 1 to 20.
constexpr double kRankTolerance = 10;

struct Problem {
  Index p, k, n_obs;
  bool intercept;
  double eps;                 // Of the caller's data.
  std::vector<double> ridge;  // Zero for the ones and for y.
  // The same in the caller's units, where none underflows. It is empty if all of it is zero.
  std::vector<double> given_ridge = {};
  bool small = false;  // Whether every term gets all its digits, however little it adds.
  double tolerance = kRankTolerance * eps;
  bool exact = true;  // If not, a column is known only to within `tolerance` of its norm.

  Index width() const { return 1 + p + k; }
  Index first_term() const { return intercept ? 0 : 1; }
  Index terms() const { return p + intercept; }
  Index output(Index o) const { return 1 + p + o; }  // The column of output o.
  bool penalised() const { return !given_ridge.empty(); }
  bool has_ridge(Index j) const { return penalised() && given_ridge[j] > 0; }
};

// The codes of Python's `Status`.
enum class Status { kOk, kRankDeficient, kEmpty, kInvalidInput, kTooFewRows, kNotConverged };

struct Solution {
  struct Column {
    double mean = 0, centred_squares = 0;  // Without an intercept, nothing is centred.
    double norm = 0;                       // The contract's D, with the ridge.
    double null_vector = 0;
    bool estimable = true;
  };
  struct Output {
    double rss = 0, explained = 0;
    double error = 0;  // A bound on ‖D(coef − exact)‖∞ over the estimable terms.
  };

  Status status = Status::kOk;
  Index rank = 0;
  double weight_sum = 0, condition = INFINITY;
  std::vector<Column> columns;
  std::vector<Output> outputs;  // One for each of the k.
  Matrix coef;                  // A row for each output, in double words. The intercept is first.
  Matrix whitener;              // As in Python's `Geometry`, without its rows of zeros.
  // As in Python's `Solved`, for the rows `live`. `residual` has a row for each output.
  Matrix pseudoinverse, residual;
  std::vector<Index> live;
};

// A number in ±[1, 2) for each j, with no linear relation among them that data could have.
inline double generic(Index j) {
  std::uint64_t bits = (j + 1) * 0x9e3779b97f4a7c15u;
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 31) * 0xd1342543de82ef95u;
  return (bits >> 63 ? -1 : 1) * (1 + double(bits << 1 >> 12) * 0x1p-52);
}

}  // namespace linreg
