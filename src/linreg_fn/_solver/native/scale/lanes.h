// Small problems of full rank, solved side by side: one in each lane of a vector.
//
// This is `solve_gram` without pivoting, and so without a branch. It says which lanes it is sure
// of, and the others go to `solve_one`.
#pragma once

#include "scale/one_pass.h"

namespace linreg::scale {

class Lanes {
 public:
  explicit Lanes(const Request& request);

  // Whether problems of this kind can be solved here, and sooner than one at a time.
  static bool suits(const Request& request);

  // Solves kLanes sums, which are valid, unscaled and normalised, and have a full row for each
  // term.
  void solve(const Sums* sums);

  bool is_sure(Index lane) const { return sure_[lane]; }

  // The entries of a float field of the solutions. It is empty for any other.
  const std::vector<Vector>& field(Index field) const { return fields_[field]; }

 private:
  using Pair = Words<Vector>;

  void read(const Sums* sums);
  void eliminate();
  void substitute();
  void describe_terms();
  void describe_output(Index o);
  void estimate_condition();

  // The upper triangle, with the outputs' diagonal in row `q_`, as in `Sums`.
  Pair& entry(Index i, Index j) { return matrix_[i * row_step_ + j]; }
  Vector& centred(Index i, Index j) { return centred_[i * q_ + j]; }
  Vector& whitener(Index i, Index j) { return fields_[kWhitener][(i - 1) * problem_.p + j - 1]; }

  const Request& request_;
  const Problem& problem_;
  const Index first_, q_, width_, row_step_;  // The terms are the columns from first_ to q_.
  std::vector<Pair> matrix_, pivot_row_;
  std::vector<Pair> fitted_;          // For each output, ‖X̃·coef‖² with the penalty.
  std::vector<Vector> squares_;       // The diagonal of G, without the ridge.
  std::vector<Vector> centred_;       // The features' products, after the ones are eliminated.
  std::vector<Vector> inverse_root_;  // Of each pivot.
  std::vector<Vector> norm_, work_;
  Vector noise_, error_per_sum_;  // The second is `Sensitivity::solve_error(1)`.
  Integers sure_;
  std::vector<Vector> fields_[kFields];
};

}  // namespace linreg::scale
