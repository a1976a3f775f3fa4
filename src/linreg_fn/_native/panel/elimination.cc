#include "panel/elimination.h"

namespace linreg::panel {

Elimination::Elimination(const Dummies& dummies) : dummies_(dummies), others_(dummies.ways - 1) {
  if (others_ == 0) return;
  sort_rows();
  merge_cells();
  for (Index g = 0; g < dummies.first; ++g) {
    if (starts_[g + 1] - starts_[g] > 1) movers_.push_back(g);
  }
}

// Makes each live row a cell, by a counting sort.
void Elimination::sort_rows() {
  const Dummies& d = dummies_;
  starts_.assign(d.first + 1, 0);
  for (Index i = 0; i < d.rows; ++i) starts_[d.level(0, i)] += d.weight(i) > 0;
  for (Index g = 0; g < d.first; ++g) starts_[g + 1] += starts_[g];
  weights_.resize(starts_.back());
  levels_.resize(starts_.back() * others_);
  for (Index i = d.rows; i-- > 0;) {
    if (!(d.weight(i) > 0)) continue;
    const Index cell = --starts_[d.level(0, i)];
    weights_[cell] = d.weight(i);
    for (Index way = 0; way < others_; ++way) {
      levels_[cell * others_ + way] = d.level(way + 1, i) - d.first;
    }
  }
}

// Adds a cell to the latest one with its first two levels, if the further ones agree too.
void Elimination::merge_cells() {
  std::vector<Index> latest(dummies_.count - dummies_.first, -1);
  Index kept = 0;
  for (Index g = 0; g < dummies_.first; ++g) {
    for (Index cell = std::exchange(starts_[g], kept); cell < starts_[g + 1]; ++cell) {
      const int* own = &levels_[cell * others_];
      Index& twin = latest[own[0]];
      if (twin >= starts_[g] && std::equal(own + 1, own + others_, &levels_[twin * others_] + 1)) {
        weights_[twin] += weights_[cell];
        continue;
      }
      twin = kept++;
      weights_[twin] = weights_[cell];
      for (Index way = 0; way < others_; ++way) levels_[twin * others_ + way] = own[way];
    }
  }
  starts_.back() = kept;
}

Index Elimination::solve(Values& gradient, double target) const {
  const Dummies& d = dummies_;
  Values& effects = gradient;
  for (Index g = 0; g < d.first; ++g) effects[g] = d.mean(g, gradient[g]);
  if (others_ == 0) return 0;

  Values right(gradient.begin() + d.first, gradient.end()), rest;
  for (Index g = 0; g < d.first; ++g) {
    for (Index cell = starts_[g]; cell < starts_[g + 1]; ++cell) {
      add_term(others_, cell, -weights_[cell] * effects[g], right);
    }
  }
  const Index steps = conjugate_gradients(std::move(right), target, rest);
  for (Index g = 0; g < d.first; ++g) {
    double sum = 0;
    for (Index cell = starts_[g]; cell < starts_[g + 1]; ++cell) {
      sum += weights_[cell] * row_sum(others_, cell, rest);
    }
    effects[g] -= d.mean(g, sum);
  }
  std::copy(rest.begin(), rest.end(), effects.begin() + d.first);
  return steps;
}

// image = S·effects. Each mover is measured from its first cell, so that the rounding is relative
// to the differences of the effects, however large they are themselves.
template <class Ways>
void Elimination::multiply(Ways others, const Values& effects, Values& image) const {
  std::fill(image.begin(), image.end(), 0);
  for (const Index g : movers_) {
    const Index begin = starts_[g], end = starts_[g + 1];
    const double origin = row_sum(others, begin, effects);
    double sum = 0;
    for (Index cell = begin + 1; cell < end; ++cell) {
      sum += weights_[cell] * (row_sum(others, cell, effects) - origin);
    }
    const double mean = sum / dummies_.total(g);
    for (Index cell = begin; cell < end; ++cell) {
      const double deviation = (row_sum(others, cell, effects) - origin) - mean;
      add_term(others, cell, weights_[cell] * deviation, image);
    }
  }
}

// Solves S·solution = residual, preconditioned by each level's weight. S is singular, so the
// solution would grow without bound on what rounding has left outside its range. Hence the search
// also ends when the residual is no more than the rounding of the solution.
Index Elimination::conjugate_gradients(Values residual, double target, Values& solution) const {
  const Dummies& d = dummies_;
  const Index m = residual.size();
  Values direction(m), image(m);
  solution.assign(m, 0);
  double length = 0, square = 0;
  for (Index steps = 0;; ++steps) {
    const double last_square = std::exchange(square, 0);
    double solution_square = 0;
    for (Index j = 0; j < m; ++j) {
      solution[j] += length * direction[j];
      residual[j] -= length * image[j];
      square += residual[j] * d.mean(d.first + j, residual[j]);
      solution_square += solution[j] * d.total(d.first + j) * solution[j];
    }
    const double enough = target + 2 * kEps * std::sqrt(solution_square);
    if (!(square > enough * enough) || steps == kMaxSteps) return steps;

    checkpoint(starts_.back() + m);
    const double kept = steps == 0 ? 0 : square / last_square;
    for (Index j = 0; j < m; ++j) {
      direction[j] = d.mean(d.first + j, residual[j]) + kept * direction[j];
    }
    with_unrolled<1>(others_, [&](auto others) { multiply(others, direction, image); });
    double curvature = 0;
    for (Index j = 0; j < m; ++j) curvature += direction[j] * image[j];
    if (!(curvature > 0)) return steps;
    length = square / curvature;
  }
}

}  // namespace linreg::panel
