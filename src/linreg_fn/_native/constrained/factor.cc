#include "constrained/factor.h"

namespace linreg::constrained {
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

}  // namespace

void Factor::append(Index feature) {
  features.push_back(feature);
  for (Values& row : basis) row.push_back(0);
}

Direction Factor::propose(const Quadratic& quadratic, const Tableau& tableau) const {
  const double eps = quadratic.eps;
  const Values norms = gather(quadratic.norm, features);
  Direction direction;
  Values& step = direction.step;
  step.resize(features.size());
  const double size = tableau.widened(features, norms).back();
  step.back() = std::isnormal(size) ? scaled(1.0, -std::ilogb(size)) : 1;
  for (int pass = 1; pass <= kMostPasses; ++pass) {
    if (tableau.q) step = high_words(tableau.completed(features, step));
    const Values curvature = curvature_of(step, features, quadratic);
    const Values overlap = times(basis, curvature);
    const double removed = length_of(overlap);
    direction.length = std::sqrt(std::max(inner(step, curvature) - removed * removed, 0.0));
    add_rows(step, overlap, basis, -1);
    const double enough = std::max(direction.length / 64, eps * inner(norms, magnitudes(step)));
    if (pass >= 2 && removed <= enough) break;
  }

  double reach = 0;
  for (std::size_t i = 0; i < step.size(); ++i)
    reach = std::max(reach, norms[i] * std::abs(step[i]));
  const double least = std::max(kDependence * eps, quadratic.resolution) * reach;
  direction.dependent = direction.length <= least;
  direction.length = std::max(direction.length, least);
  return direction;
}

void Factor::admit(const Direction& direction) {
  const double scale = direction.length > 0 ? 1 / direction.length : 0;
  add_to(basis.emplace_back(features.size()), scale, direction.step);
}

void Factor::drop(Index place) {
  const auto remove = [&](auto& entries) {
    entries[place] = entries.back();
    entries.pop_back();
  };
  remove(features);
  std::for_each(basis.begin(), basis.end(), remove);
}

void Factor::hold(Index place, Tableau& tableau) {
  Values mirror = times(basis, tableau.follows(features, features[place])), along(features.size());
  double size = 0;
  for (double entry : mirror) size = std::hypot(size, entry);
  if (!(size > 0)) return drop(place);
  for (double& entry : mirror) entry /= size;
  add_rows(along, mirror, basis);

  const double side = std::copysign(1, mirror.back());
  add_to(along, side, basis.back());
  basis.pop_back();
  for (std::size_t i = 0; i < basis.size(); ++i) {
    add_to(basis[i], -mirror[i] / std::abs(mirror.back() + side), along);
  }
  drop(place);
}

}  // namespace linreg::constrained
