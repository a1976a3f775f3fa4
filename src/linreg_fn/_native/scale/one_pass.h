// The solver's second step, for sums whose rows are gone.
#pragma once

#include "report.h"
#include "scale/sums.h"

namespace linreg::scale {

// In eps. No pivot can be summed again, so this is half way in squares through the contract's 1 to
// 20, which leaves the most room for the noise of G on both sides.
constexpr double kOnePassTolerance = 14;

// What is asked of every sum that a call solves.
struct Request {
  std::vector<Index> features;  // The columns of x that the mask keeps.
  Problem problem;              // Without its number of rows.
  Index p;                      // Of all the columns of x.
  std::uint64_t min_rows = 0;
  bool keep_empty = false;  // Whether sums of no row are kEmpty, whatever `min_rows`.

  // `ridge` and `mask` may be absent. `results` are those of one solution.
  Request(const Array& ridge, const Array& mask, bool intercept, const Array* results);

  bool is_short(const Sums& sums) const {
    return sums.census.count < min_rows && !(keep_empty && sums.census.count == 0);
  }

  // The relative error of the weights that were summed, as in _solver/portable/decay.py.
  double weight_error(const Census& census) const {
    return census.rounded * (census.decayed ? 8 : 1) * problem.eps;
  }

  // A term that adds less than this part of the fit, and less than its error, is exactly zero.
  double unseen() const { return problem.eps * std::sqrt(problem.eps); }
};

// Solves normalised sums of any kind, and writes the kFields `results`. Their columns may be off by
// `cutoff` of their norms.
void solve_one(const Request& request, const Sums& sums, double cutoff, const Array* results,
               const Threads& threads = {});

}  // namespace linreg::scale
