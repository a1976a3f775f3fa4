// Wide problems in which a ridge frees far more features than there are rows.
#pragma once

#include "cholesky.h"
#include "constrained/quadratic.h"

namespace linreg::constrained {

class Crowded {
 public:
  Crowded(const Quadratic& quadratic, const Program& program, const Threads& threads);

  // Moves `point` to the minimum at the program's present slope.
  void solve(Point& point);

 private:
  // δ for a given Bᵀz, and for each feature the kink that holds it, or NaN if it is free.
  struct Threshold {
    Values step, kink;
  };
  Threshold threshold(const Point& point, const Values& push) const;
  // A round's z, from the target t.
  Values minimise_dual(const Point& point, const Values& target);
  // (I + B·μ⁻¹·Bᵀ)⁻¹·right over the free features. It factors only if those have changed.
  Values solve_dual(const Threshold& at, const Values& right);

  const Quadratic& quadratic_;
  const Program& program_;
  const Threads& threads_;
  std::vector<Values> columns_;  // Those of B.
  Values ridge_, stiffness_;     // μ and √ρ.
  Values right_, left_;          // The negative gradients right and left of zero.
  Indices factored_;
  std::vector<Values> whitener_;  // R⁻ᵀ.
};

}  // namespace linreg::constrained
