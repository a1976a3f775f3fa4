// The active-set search: that of Lawson and Hanson (1974), with slopes and equalities.
#pragma once

#include "constrained/factor.h"
#include "constrained/repair.h"
#include "constrained/screen.h"

namespace linreg::constrained {

class ActiveSet {
 public:
  // `point` is within the bounds. The factor may have `room` rows.
  ActiveSet(const Quadratic& quadratic, const Program& program, Point& point, Index room);

  // Moves the point to the minimum at the program's present slope. `screen` may be null.
  void solve(Index step_limit, Screen* screen);

 private:
  // Frees at most one of `features`, which include the free ones, and takes Newton's step. Says
  // whether the point was their minimum.
  bool step(const Indices& features);
  // Frees many of them on one gradient in plain precision, and descends. Says whether it did.
  bool hurry(const Indices& features);
  // Takes a step of the equalities' repair, and says whether one was needed.
  bool repair();
  void free(Index feature);
  bool gains(Index feature, const Direction& direction) const;
  Values newton() const;
  void descend();
  double move(const std::vector<DoubleWord>& step);
  void watch(std::vector<char>& watched) const;
  void describe();

  Terms nonzero() const {
    return held_at_zero_ ? Terms(point_.coef, factor_.features) : Terms(point_.coef);
  }
  Values gradient() const { return gather(excess_, factor_.features); }
  // Whether the factor can be trusted for several changes on one gradient.
  bool may_hurry() const { return factor_.well_conditioned && !tableau_.q; }

  const Quadratic& quadratic_;
  const Program& program_;
  Point& point_;
  const Index room_;
  Factor factor_;
  Tableau tableau_;
  Ledger ledger_;
  Values sign_, excess_;  // The side of zero, and what the slope leaves of the descent there.
  bool held_at_zero_;     // Whether every held feature has always been.
  Matrix residual_;       // That which the last step saw.
  double misfit_ = INFINITY;
  Index stalls_ = 0;
};

}  // namespace linreg::constrained
