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

  // Whether problems of this kind can be solved here, and sooner than by `solve_one`.
  static bool suits(const Request& request);
  static bool suits(const Request& request, const Sums& sums);

  // Solves from 1 to kLanes normalised sums that suit, and writes each as a fit of full rank. Sums
  // number l are member `members[l]` of the kFields `results`, which need no axis for member 0.
  void solve(const Sums* sums, Index count, const Index* members, const Array* results);

  bool is_sure(Index lane) const { return sure_[lane]; }

 private:
  using Pair = Words<Vector>;

  void read(const Sums* sums, Index count);
  void eliminate();
  void substitute();
  void describe_terms();
  void describe_output(Index o);
  void estimate_condition();
  void undo_decay();
  template <class T>
  void write(Index count, const Index* members, const Array* results) const;

  // The upper triangle, with the outputs' diagonal in row `q_`, as in `Sums`.
  Pair& entry(Index i, Index j) { return matrix_[i * row_step_ + j]; }
  Vector& centred(Index i, Index j) { return centred_[i * q_ + j]; }
  Vector& whitener(Index i, Index j) { return fields_[kWhitener][(i - 1) * problem_.p + j - 1]; }

  const Request& request_;
  const Problem& problem_;
  const Index first_, q_, width_, row_step_;  // The terms are the columns from first_ to q_.
  Aligned<Pair> matrix_, pivot_row_;
  Aligned<Pair> fitted_;          // For each output, ‖X̃·coef‖² with the penalty.
  Aligned<Vector> squares_;       // The diagonal of G, without the ridge.
  Aligned<Vector> centred_;       // The features' products, after the ones are eliminated.
  Aligned<Vector> inverse_root_;  // Of each pivot.
  Aligned<Vector> norm_, work_;
  Vector noise_, error_per_sum_;  // The second is `Sensitivity::solve_error(1)`.
  Vector weight_error_;           // As `Request` has it, and then times the largest sensitivity.
  Integers sure_, decayed_;
  bool weighted_[kLanes] = {};
  Aligned<Vector> fields_[kFields];  // The entries of each float field. Any other is empty.
};

}  // namespace linreg::scale
