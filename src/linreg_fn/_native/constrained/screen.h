// Which features of a wide problem are so far from entering that no step need look at them. A path
// asks that at every slope, and reading all the columns each time would be most of its work.
#pragma once

#include "constrained/quadratic.h"

namespace linreg::constrained {

// It keeps the centred columns in a byte an entry, with the length of what that loses. So their
// products with a residual are exact in integers, and Cauchy-Schwarz bounds the rest. Every bound
// is strict: a feature that it passes over meets the optimality conditions.
class Screen {
 public:
  // With fewer rows than this, no sum overflows.
  static constexpr Index kMostRows = 1 << 18;

  Screen(const Quadratic& quadratic, const Threads& threads);

  // The features that are `watched`, or whose descent at this residual may reach their slope. That
  // of the others is estimated in `descent`.
  Indices doubtful(const Program& program, const std::vector<char>& watched, Block residual,
                   Values& descent);

 private:
  // A vector is `unit` times some integers, plus a remainder no longer than `error`.
  struct Rounding {
    double unit, error;
  };
  template <class Integer>
  static Rounding round_to(Integer* integers, Values values, double unit);

  const Quadratic& quadratic_;
  const Index length_;  // That of a column with its padding.
  std::vector<std::int8_t> columns_;
  std::vector<Rounding> roundings_;
  Values last_, ceilings_;  // The last √W·r, and a bound on each feature's |descent| there.
};

}  // namespace linreg::constrained
