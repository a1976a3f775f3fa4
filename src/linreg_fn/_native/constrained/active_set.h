// The active-set search: that of Lawson and Hanson (1974), with slopes and equalities.
#pragma once

#include "constrained/factor.h"
#include "constrained/repair.h"

namespace linreg::constrained {

class ActiveSet {
 public:
  // `point` is within the bounds. The factor may have `room` rows.
  ActiveSet(const Quadratic& quadratic, const Program& program, Point& point, Index room);

  // Moves the point to the minimum at the program's present slope.
  void solve(Index step_limit);

 private:
  // Frees at most one of `features`, which include the free ones, and takes Newton's step. Says
  // whether the point was their minimum.
  bool step(const Indices& features);
  // Takes a step of the equalities' repair, and says whether one was needed.
  bool repair();
  void free(Index feature);
  bool gains(Index feature, const Direction& direction) const;
  bool move(const std::vector<DoubleWord>& step);
  void watch(std::vector<char>& watched) const;
  void describe();

  Values gradient() const { return gather(excess_, factor_.features); }

  const Quadratic& quadratic_;
  const Program& program_;
  Point& point_;
  const Index room_;
  Factor factor_;
  Tableau tableau_;
  Ledger ledger_;
  Values sign_, excess_;  // The side of zero, and what the slope leaves of the descent there.
  double misfit_ = INFINITY;
  Index stalls_ = 0;
};

}  // namespace linreg::constrained
