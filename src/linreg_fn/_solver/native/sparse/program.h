// What a search is given, and what it gives back. _estimators/sparse/search is the specification of
// this folder: each file here has its twin there, which explains the method and the constants.
#pragma once

#include "numerics/double_word.h"
#include "sparse/vectors.h"

namespace linreg::sparse {

constexpr double kDependence = 64;  // Python's RANK_TOLERANCE.

struct Program {
  Values slope, lower, upper;
  std::vector<Values> matrix;
  Values target;
};

enum class Outcome { kSolved, kUnfinished, kCrowded };

// Where a search stands.
struct Point {
  std::vector<DoubleWord> coef, multipliers;
  Values descent, sensitivity;
  std::vector<char> free, parked;
  double rss = 0;
  double change = 0;         // Σ norm·|the last step|.
  double amplification = 0;  // A bound on normᵀ·|H⁻¹|·norm.
  Outcome outcome = Outcome::kUnfinished;

  Point(const Values& start, Index q)
      : multipliers(q), descent(start.size()), sensitivity(q), free(start.size()), parked(free) {
    for (double value : start) coef.push_back({value});
  }

  // target − matrix·coef.
  Values shortfall(const Program& program) const {
    Values result;
    for (std::size_t i = 0; i < multipliers.size(); ++i) {
      DoubleWord left{program.target[i]};
      for (std::size_t j = 0; j < coef.size(); ++j) left = left - coef[j] * program.matrix[i][j];
      result.push_back(left.hi);
    }
    return result;
  }
};

}  // namespace linreg::sparse
