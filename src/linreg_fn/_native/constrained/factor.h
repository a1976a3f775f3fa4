// The inverse Hessian of the free features, updated as one is freed or held.
#pragma once

#include "constrained/tableau.h"

namespace linreg::constrained {

// The step that moves the factor's last feature, while the others make up for it as they can.
struct Direction {
  Values step;
  double length = 0;
  bool dependent = false;
  bool rough = false;  // Whether one pass in plain precision made it.
};

// Every vector here has an entry for each of `features`, the free ones, in their order.
struct Factor {
  Indices features;
  std::vector<Values> basis;     // The rows of T.
  bool well_conditioned = true;  // Whether every direction so far was rough.

  // to += sign·TᵀT·g, in one pass over T. It returns ‖T·g‖.
  double add_newton(Values& to, const Values& gradient, double sign = 1) const;

  // Appends a held feature, which no row moves.
  void append(Index feature);
  // Orthogonalises the unit step of the last feature. `admit` or `drop` must follow.
  Direction propose(const Quadratic& quadratic, const Tableau& tableau) const;
  // The same in one plain pass, for no equalities, from the feature's column of the Hessian. It is
  // of use only if it comes out `rough`.
  Direction propose_roughly(const Quadratic& quadratic, const Values& curvature) const;
  void admit(const Direction& direction);
  // Forgets the feature in this place, and gives the place to the last one.
  void drop(Index place);
  // The same, after reflecting T so that at most one row moves that feature, and dropping the row.
  void hold(Index place, Tableau& tableau);
};

}  // namespace linreg::constrained
