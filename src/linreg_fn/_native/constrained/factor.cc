#include "constrained/factor.h"

namespace linreg::constrained {
namespace {

constexpr int kMostPasses = 8;
// One plain pass leaves T·H·Tᵀ off by κ²·eps, where two in double words leave κ·eps. While no
// direction cancels more than this, a step of refinement gains nine digits or more either way.
constexpr double kMostCancellation = 0x1p10;

Values curvature_of(const Values& step, const Indices& features, const Quadratic& quadratic) {
  const Matrix image = quadratic.image({features, step});
  Values result;
  for (std::size_t i = 0; i < features.size(); ++i) {
    const Index j = features[i];
    result.push_back(quadratic.entry(image, j).hi + quadratic.ridge[j] * step[i]);
  }
  return result;
}

}  // namespace

double Factor::add_newton(Values& to, const Values& gradient, double sign) const {
  const Index size = features.size(), height = basis.size();
  checkpoint(size * height);
  double squares = 0;
  for (Index start = 0; start < height; start += kTogether) {
    Several<const double*> rows;
    for (Index l = 0; l < kTogether; ++l) rows[l] = basis[std::min(start + l, height - 1)].data();
    Several<double> overlaps = inner(gradient.data(), rows, size);
    for (Index l = 0; l < kTogether; ++l) {
      overlaps[l] = start + l < height ? sign * overlaps[l] : 0;
      squares += overlaps[l] * overlaps[l];
    }
    add_to(to.data(), overlaps, rows, size);
  }
  return std::sqrt(squares);
}

void Factor::append(Index feature) {
  features.push_back(feature);
  for (Values& row : basis) row.push_back(0);
}

Direction Factor::propose_roughly(const Quadratic& quadratic, const Values& curvature) const {
  Direction direction{Values(features.size())};
  direction.step.back() = 1;
  const double removed = add_newton(direction.step, curvature, -1);
  const double whole = curvature[features.size() - 1];
  direction.length = std::sqrt(std::max(whole - removed * removed, 0.0));
  double squares = 0;
  for (std::size_t i = 0; i < features.size(); ++i) {
    squares += std::pow(quadratic.norm[features[i]] * direction.step[i], 2);
  }
  const double least = std::max(1 / kMostCancellation, quadratic.resolution);
  direction.rough = direction.length > std::max(least * std::sqrt(squares), quadratic.eps);
  return direction;
}

Direction Factor::propose(const Quadratic& quadratic, const Tableau& tableau) const {
  if (well_conditioned && !tableau.q) {
    const Values curvature = quadratic.rough_curvatures(features, 1)[0];
    if (Direction direction = propose_roughly(quadratic, curvature); direction.rough)
      return direction;
  }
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
    const double whole = inner(step, curvature), removed = add_newton(step, curvature, -1);
    direction.length = std::sqrt(std::max(whole - removed * removed, 0.0));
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
  well_conditioned &= direction.rough;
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
  Values mirror, along(features.size());
  for (const Values& row : basis) mirror.push_back(row[place]);
  if (tableau.q) mirror = times(basis, tableau.follows(features, features[place]));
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
