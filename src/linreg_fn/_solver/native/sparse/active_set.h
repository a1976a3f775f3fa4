// The active-set search: that of Lawson and Hanson (1974), with slopes and equalities.
#pragma once

#include "sparse/factor.h"

namespace linreg::sparse {

class ActiveSet {
 public:
  // `point` is feasible. The factor may have `room` rows.
  ActiveSet(const Quadratic& quadratic, const Program& program, Point& point, Index room);

  // Moves the point to the minimum at the program's present slope.
  void solve(Index step_limit);

 private:
  // Frees at most one of `features`, which include the free ones, and takes Newton's step. Says
  // whether the point was their minimum.
  bool step(const Indices& features);
  void free(Index feature);
  bool move(const Values& shortfall);
  void watch(std::vector<char>& watched) const;

  Values gradient() const { return gather(excess_, factor_.features); }
  bool can_move(Index j, double sign) const {
    const double coef = point_.coef[j].hi;
    return sign > 0 ? coef < program_.upper[j] : coef > program_.lower[j];
  }

  const Quadratic& quadratic_;
  const Program& program_;
  Point& point_;
  const Index room_;
  Factor factor_;
  Values sign_, excess_;  // The side of zero, and what the slope leaves of the descent there.
  double misfit_ = INFINITY;
  bool stalled_ = false;
};

}  // namespace linreg::sparse
