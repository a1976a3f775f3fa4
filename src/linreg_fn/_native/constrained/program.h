// What a search is given, and what it gives back. _estimators/constrained/search specifies this
// folder: each file here has its twin there, which explains the method and the constants.
#pragma once

#include "constrained/vectors.h"
#include "numerics/double_word.h"

namespace linreg::constrained {

constexpr double kDependence = 64;  // Python's RANK_TOLERANCE.
constexpr double kRounding = 16;    // Python's ROUNDING.

inline Values high_words(const std::vector<DoubleWord>& values) {
  Values result(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) result[i] = values[i].hi;
  return result;
}

struct Program {
  Values slope, lower, upper;
  std::vector<Values> matrix;
  Values target;
};

enum class Outcome { kSolved, kUnfinished, kCrowded, kInfeasible };

// Where a search stands.
struct Point {
  std::vector<DoubleWord> coef, multipliers;
  Values descent, sensitivity;
  std::vector<char> free, parked;
  double rss = 0;
  double change = 0;         // Σ norm·|the last step|, and the equalities' rounding.
  double amplification = 0;  // A bound on normᵀ·|H⁻¹|·norm.
  Outcome outcome = Outcome::kUnfinished;

  Point(const Values& start, Index q)
      : multipliers(q),
        descent(start.size()),
        sensitivity(descent),
        free(start.size()),
        parked(free) {
    for (double value : start) coef.push_back({value});
  }

  // target − matrix·coef, for equality i.
  DoubleWord shortfall(const Program& program, Index i) const {
    DoubleWord left{program.target[i]};
    for (std::size_t j = 0; j < coef.size(); ++j) {
      if (program.matrix[i][j] != 0) left = left - coef[j] * program.matrix[i][j];
    }
    return left;
  }

  bool can_move(const Program& program, Index j, double sign) const {
    return sign > 0 ? coef[j].hi < program.upper[j] : coef[j].hi > program.lower[j];
  }
};

}  // namespace linreg::constrained
