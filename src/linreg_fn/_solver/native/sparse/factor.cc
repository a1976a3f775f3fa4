#include "sparse/factor.h"

namespace linreg::sparse {
namespace {

constexpr int kMostPasses = 8;

Values curvature_of(const Values& step, const Indices& features, const Quadratic& quadratic) {
  const Matrix image = quadratic.image(features, step);
  Values result;
  for (std::size_t i = 0; i < features.size(); ++i) {
    const Index j = features[i];
    result.push_back(quadratic.entry(image, j).hi + quadratic.ridge[j] * step[i]);
  }
  return result;
}

// Whether the step changes the equalities by more than rounding.
bool drifts(const Values& step, const std::vector<Values>& matrix, double eps) {
  const Values sizes = magnitudes(step);
  Values terms;
  for (const Values& row : matrix) terms.push_back(inner(magnitudes(row), sizes));
  return length_of(times(matrix, step)) > kDependence * eps * length_of(terms);
}

}  // namespace

Direction Factor::propose(Index feature, const Quadratic& quadratic, const Program& program) {
  features.push_back(feature);
  for (Values& row : basis) row.push_back(0);
  for (std::size_t i = 0; i < matrix.size(); ++i) {
    right_inverse[i].push_back(0);
    matrix[i].push_back(program.matrix[i][feature]);
  }

  const double eps = quadratic.eps;
  const Values norms = gather(quadratic.norm, features);
  Direction direction;
  Values& step = direction.step;
  step.resize(features.size());
  step.back() = 1;
  // Where the equalities fix all their free features, they would see only T's rounding in the
  // step. So they are also asked before it has any.
  for (int pass = 0; pass < 2; ++pass) add_rows(step, times(matrix, step), right_inverse, -1);
  const bool raises_rank = drifts(step, matrix, eps);
  for (int pass = 1; pass <= kMostPasses; ++pass) {
    add_rows(step, times(matrix, step), right_inverse, -1);
    direction.curvature = curvature_of(step, features, quadratic);
    const Values overlap = times(basis, direction.curvature);
    const double removed = length_of(overlap);
    direction.length =
        std::sqrt(std::max(inner(step, direction.curvature) - removed * removed, 0.0));
    add_rows(step, overlap, basis, -1);
    const double enough = std::max(direction.length / 64, eps * inner(norms, magnitudes(step)));
    if (pass >= 2 && removed <= enough) break;
  }

  if (raises_rank && drifts(step, matrix, eps)) direction.drift = times(matrix, step);
  const Values sizes = magnitudes(step);
  double least = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    least = std::max(least, kDependence * eps * norms[i] * sizes[i]);
  }
  direction.dependent = direction.drift.empty() && direction.length <= least;
  direction.length = std::max(direction.length, least);
  return direction;
}

void Factor::admit(const Direction& direction) {
  if (const double size = length_of(direction.drift)) {
    for (std::size_t i = 0; i < matrix.size(); ++i) {
      add_to(right_inverse[i], direction.drift[i] / size / size, direction.step);
    }
    return;
  }
  const double scale = direction.length > 0 ? 1 / direction.length : 0;
  Values& row = basis.emplace_back(features.size());
  add_to(row, scale, direction.step);
  for (Values& column : right_inverse) {
    add_to(column, -scale * inner(direction.curvature, column), row);
  }
}

void Factor::drop(Index place) {
  const auto remove = [&](auto& entries) {
    entries[place] = entries.back();
    entries.pop_back();
  };
  remove(features);
  for (auto* rows : {&basis, &right_inverse, &matrix}) {
    std::for_each(rows->begin(), rows->end(), remove);
  }
}

void Factor::hold(Index place) {
  Values mirror, along(features.size());
  for (const Values& row : basis) mirror.push_back(row[place]);
  const double size = length_of(mirror);
  for (double& entry : mirror) entry /= size;
  add_rows(along, mirror, basis);
  for (Values& column : right_inverse) add_to(column, -column[place] / size, along);

  const double side = std::copysign(1, mirror.back());
  add_to(along, side, basis.back());
  basis.pop_back();
  for (std::size_t i = 0; i < basis.size(); ++i) {
    add_to(basis[i], -mirror[i] / std::abs(mirror.back() + side), along);
  }
  drop(place);
}

}  // namespace linreg::sparse
