// What a point still owes to the equalities, and which features can pay it.
#pragma once

#include "constrained/tableau.h"

namespace linreg::constrained {

struct Repair {
  std::vector<DoubleWord> owed;  // By each row of the tableau, unless it waits.
  Index helper = -1;             // A held feature that could pay for a leftover row.
  Index conflict = -1;           // A row that shows the problem to be infeasible.
};

class Ledger {
 public:
  Ledger(const Program& program, const Point& point, double eps, Tableau& tableau);

  // Brings the tableau to the point, and forgives what is rounding. The helper is the one with the
  // largest entry, or the first if the search is `stuck`.
  Repair repair(bool stuck);
  // Eliminates anew, unless nothing has changed since. Says whether it did.
  bool renew_tableau();
  // How far the rounding of the equalities can move the basic feature of row i.
  double doubt(Index i) const;

 private:
  void measure();
  std::vector<DoubleWord> owed() const;
  Index helper(Index i, double side, bool stuck) const;
  Index conflict(const std::vector<DoubleWord>& owed) const;
  bool is_unmet(Index i, double owed) const { return std::abs(owed) > 2 * gain(i, noise_); }
  // |E|·values, in row i.
  double gain(Index i, const Values& values) const;
  Values sizes_at(const Values& coef) const;

  const Program& program_;
  const Point& point_;
  const double eps_;
  Tableau& tableau_;
  Values sizes_;  // These three are Python's `Ledger`.
  std::vector<DoubleWord> forgiven_;
  bool strained_ = false;
  std::vector<DoubleWord> shortfall_;  // Less what was forgiven.
  Values noise_;                       // Its rounding.
};

}  // namespace linreg::constrained
