// The inverse Hessian of the free features, updated as one is freed or held.
#pragma once

#include "sparse/quadratic.h"

namespace linreg::sparse {

// The step that moves the factor's last feature by 1, while the others make up for it as they can.
struct Direction {
  Values step, curvature;
  Values drift;  // Empty if the step keeps the equalities.
  double length = 0;
  bool dependent = false;
};

// Every vector here has an entry for each of `features`, the free ones, in their order.
struct Factor {
  Indices features;
  std::vector<Values> basis;          // The rows of T.
  std::vector<Values> right_inverse;  // The columns of P.
  std::vector<Values> matrix;         // The rows of C.

  explicit Factor(Index equalities) : right_inverse(equalities), matrix(equalities) {}

  // Appends a held feature, and orthogonalises its unit step. `admit` or `drop` must follow.
  Direction propose(Index feature, const Quadratic& quadratic, const Program& program);
  void admit(const Direction& direction);
  // Forgets the feature in this place, and gives the place to the last one.
  void drop(Index place);
  // The same, after reflecting T so that one row alone moves that feature, and dropping the row.
  void hold(Index place);
};

}  // namespace linreg::sparse
