#include "constrained/screen.h"

namespace linreg::constrained {
namespace {

// A column's largest integer, and the length of the residual's. The sum of their products is at
// most 127·√n·(2¹⁴ + √n).
constexpr double kLargestEntry = 127, kResidualLength = 1 << 14;
// An inner product in plain precision errs by less than this part of the product of the norms.
constexpr double kPlainNoise = 0x1p-30;
// Adding this leaves a double no bits for a fraction.
constexpr double kWhole = 0x1.8p52;
// Smaller units are raised to this, so that the squares of a remainder underflow only if
// negligible.
constexpr double kLeastUnit = 0x1p-400;

double largest_of(const Values& values) {
  Vector most{};
  for_lanes(values.size(), [&](Index i, Index count) LINREG_INLINE_LAMBDA {
    const Vector sizes = magnitude(load_first(&values[i], count));
    most = select(sizes > most, sizes, most);
  });
  double largest = 0;
  for (int l = 0; l < kLanes; ++l) largest = std::max(largest, most[l]);
  return largest;
}

}  // namespace

template <class Integer>
Screen::Rounding Screen::round_to(Integer* integers, Values values, double unit) {
  unit = std::max(unit, kLeastUnit);
  const double scale = 1 / unit;
  double* const left = values.data();
  for (Index i = 0, n = values.size(); i < n; ++i) {
    const double whole = (left[i] * scale + kWhole) - kWhole;
    integers[i] = static_cast<Integer>(whole);
    left[i] -= whole * unit;
  }
  // A thousandth of a unit covers the rounding of all the doubles here.
  return {unit, length_of(values) + unit / 1024};
}

Screen::Screen(const Quadratic& quadratic, const Threads& threads)
    : quadratic_(quadratic),
      length_(round_up(quadratic.n, kCacheLine)),
      columns_(quadratic.p * length_),
      roundings_(quadratic.p),
      last_(quadratic.n),
      ceilings_(quadratic.p, INFINITY) {
  for_runs(threads, quadratic.p, length_, [&](Index start, Index count) {
    for (Index j = start; j < start + count; ++j) {
      if (!std::isfinite(quadratic.spread[j])) continue;  // No bound with it is below a slope.
      Values column = quadratic.centred_column(j);
      const double unit = largest_of(column) / kLargestEntry;
      roundings_[j] = round_to(&columns_[j * length_], std::move(column), unit);
    }
  });
}

// Three bounds are tried, each dearer and closer than the one before. None need count the ridge,
// since a feature that has a slope is held at zero.
Indices Screen::doubtful(const Program& program, const std::vector<char>& watched, Block residual,
                         Values& descent) {
  const Values rooted = quadratic_.rooted(residual);
  const double size = length_of(rooted);
  if (!std::isfinite(size)) return first(quadratic_.p);
  std::vector<std::int16_t> integers(length_);
  const Rounding own = round_to(integers.data(), rooted, size / kResidualLength);
  add_to(last_, -1, rooted);
  const double drift = length_of(last_);
  last_ = rooted;

  checkpoint(columns_.size());
  Indices features;
  for (Index j = 0; j < quadratic_.p; ++j) {
    const auto is_below = [&](double ceiling) {
      ceilings_[j] = ceiling + kPlainNoise * size * quadratic_.norm[j];
      return ceilings_[j] < program.slope[j];
    };
    const auto is_far = [&](double pull, double error) {
      descent[j] = pull;
      return is_below(std::abs(pull) + error);
    };
    if (!watched[j]) {
      if (is_below(ceilings_[j] + quadratic_.spread[j] * drift)) continue;
      const std::int8_t* const column = &columns_[j * length_];
      const std::int32_t sum = std::inner_product(column, column + length_, integers.data(), 0);
      const auto [unit, error] = roundings_[j];
      const double lost = error * (size + own.error) + quadratic_.spread[j] * own.error;
      if (is_far(sum * unit * own.unit, lost)) continue;
      if (is_far(quadratic_.rough_entry(residual, j), 0)) continue;
    }
    ceilings_[j] = INFINITY;
    features.push_back(j);
  }
  return features;
}

}  // namespace linreg::constrained
