#include "panel/elimination.h"

namespace linreg::panel {

Elimination::Elimination(const Dummies& dummies) : dummies_(dummies), others_(dummies.ways - 1) {
  if (others_ == 0) return;
  with_unrolled<1>(others_, [&](auto others) { sort_rows(others), merge_cells(others); });
  Index cells = 0;
  for (Index g = 0; g < dummies.first; ++g) {
    if (const Index own = starts_[g + 1] - starts_[g]; own > 1) movers_.push_back(g), cells += own;
  }
  pieces_ = dummies.pieces_for(cells);
}

// Makes each live row a cell, by a counting sort.
template <class Ways>
void Elimination::sort_rows(Ways others) {
  const Dummies& d = dummies_;
  starts_.assign(d.first + 1, 0);
  for (Index i = 0; i < d.rows; ++i) starts_[d.level(0, i)] += d.weight(i) > 0;
  for (Index g = 0; g < d.first; ++g) starts_[g + 1] += starts_[g];
  weights_.resize(starts_.back());
  levels_.resize(starts_.back() * others);
  for (Index i = d.rows; i-- > 0;) {
    const double weight = d.weight(i);
    if (!(weight > 0)) continue;
    const Index cell = --starts_[d.level(0, i)];
    weights_[cell] = weight;
    for (Index way = 0; way < others; ++way) {
      levels_[cell * others + way] = d.level(way + 1, i) - d.first;
    }
  }
}

// Adds a cell to the latest one with its first two levels, if the further ones agree too.
template <class Ways>
void Elimination::merge_cells(Ways others) {
  std::vector<Index> latest(dummies_.count - dummies_.first, -1);
  Index kept = 0;
  for (Index g = 0; g < dummies_.first; ++g) {
    for (Index cell = std::exchange(starts_[g], kept); cell < starts_[g + 1]; ++cell) {
      const int* own = &levels_[cell * others];
      Index& twin = latest[own[0]];
      if (twin >= starts_[g] && std::equal(own + 1, own + others, &levels_[twin * others] + 1)) {
        weights_[twin] += weights_[cell];
        continue;
      }
      twin = kept++;
      weights_[twin] = weights_[cell];
      for (Index way = 0; way < others; ++way) levels_[twin * others + way] = own[way];
    }
  }
  starts_.back() = kept;
}

template <class T>
T Elimination::solve(std::vector<T>& gradient, T target, const Threads& threads) const {
  const Dummies& d = dummies_;
  std::vector<T>& effects = gradient;
  for (Index g = 0; g < d.first; ++g) effects[g] = d.mean(g, gradient[g]);
  if (others_ == 0) return T{};

  return with_unrolled<1>(others_, [&](auto others) {
    std::vector<T> right(gradient.begin() + d.first, gradient.end()), rest;
    for (Index g = 0; g < d.first; ++g) {
      const T effect = effects[g];
      for (Index cell = starts_[g]; cell < starts_[g + 1]; ++cell) {
        add_term(others, cell, -weights_[cell] * effect, right.data());
      }
    }
    const T steps = conjugate_gradients(std::move(right), target, rest, threads);
    for (Index g = 0; g < d.first; ++g) {
      T sum{};
      for (Index cell = starts_[g]; cell < starts_[g + 1]; ++cell) {
        sum += weights_[cell] * row_sum(others, cell, rest.data());
      }
      effects[g] -= d.mean(g, sum);
    }
    std::copy(rest.begin(), rest.end(), effects.begin() + d.first);
    return steps;
  });
}

// image = a piece's share of S·effects. Each mover is measured from its first cell, so that the
// rounding is relative to the differences of the effects, however large they are themselves.
template <class Ways, class T>
void Elimination::multiply(Ways others, Index piece, const T* effects, T* image) const {
  std::fill_n(image, dummies_.count - dummies_.first, T{});
  const Index movers = movers_.size(), last = movers * (piece + 1) / pieces_;
  for (Index at = movers * piece / pieces_; at < last; ++at) {
    const Index g = movers_[at], begin = starts_[g], end = starts_[g + 1];
    const T origin = row_sum(others, begin, effects);
    T sum{};
    for (Index cell = begin + 1; cell < end; ++cell) {
      sum += weights_[cell] * (row_sum(others, cell, effects) - origin);
    }
    const T mean = sum / dummies_.total(g);
    for (Index cell = begin; cell < end; ++cell) {
      const T deviation = (row_sum(others, cell, effects) - origin) - mean;
      add_term(others, cell, weights_[cell] * deviation, image);
    }
  }
}

// Solves S·solution = residual, preconditioned by each level's weight. S is singular, so the
// solution would grow without bound on what rounding has left outside its range. Hence the search
// also ends when the residual is no more than the rounding of the solution. A lane whose search has
// ended has no direction, and so stays as it is.
template <class T>
T Elimination::conjugate_gradients(std::vector<T> residual, T target, std::vector<T>& solution,
                                   const Threads& threads) const {
  const Dummies& d = dummies_;
  const Index m = residual.size();
  std::vector<T> direction(m), image(m * pieces_);
  solution.assign(m, T{});
  T length{}, square{}, steps{};
  Flags<T> moving = steps == 0;
  for (Index step = 0;; ++step) {
    const T last_square = std::exchange(square, T{});
    T solution_square{};
    for (Index j = 0; j < m; ++j) {
      solution[j] += moving ? length * direction[j] : T{};
      residual[j] -= length * image[j];
      square += residual[j] * d.mean(d.first + j, residual[j]);
      solution_square += solution[j] * d.total(d.first + j) * solution[j];
    }
    const T enough = target + 2 * kEps * root(solution_square);
    moving = moving && square > enough * enough;
    if (!any<T>(moving) || step == kMaxSteps) return steps;

    checkpoint(starts_.back() + m);
    const T kept = step == 0 ? T{} : square / last_square;
    for (Index j = 0; j < m; ++j) {
      direction[j] = moving ? d.mean(d.first + j, residual[j]) + kept * direction[j] : T{};
    }
    parallel_for(threads, pieces_, [&](Index piece) {
      with_unrolled<1>(others_, [&](auto others) {
        multiply(others, piece, direction.data(), image.data() + piece * m);
      });
    });
    T curvature{};
    for (Index j = 0; j < m; ++j) {
      for (Index piece = 1; piece < pieces_; ++piece) image[j] += image[piece * m + j];
      curvature += direction[j] * image[j];
    }
    moving = moving && curvature > 0;
    length = moving ? square / curvature : T{};
    steps = moving ? steps + 1 : steps;
  }
}

template double Elimination::solve(std::vector<double>&, double, const Threads&) const;
template Vector Elimination::solve(std::vector<Vector>&, Vector, const Threads&) const;

}  // namespace linreg::panel
