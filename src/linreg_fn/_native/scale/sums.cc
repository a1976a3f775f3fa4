#include "scale/sums.h"

namespace linreg::scale {
namespace {

// A row's products have two words, the weight times an entry has two, and so has the sum that a
// factor reads. Each of those roundings costs a squared roundoff or two.
constexpr double kRowNoise = 8 * kRoundoff * kRoundoff;

// Rank is read from G at eps², and the noise of a block grows with the square of its rows. These
// leave under 8 eps of a dependent column. So many rows are added in two words, before the guard.
constexpr Index kShortBlock = 32, kPieceRows = 1024;

// A norm within 2 to this power of 1 has its square in the safe range. So has a row whose weight is
// that close, with entries that are half as far.
constexpr int kSafeExponent = 200;
constexpr double kSafeWeight = 0x1p200, kSafeEntry = 0x1p100;

// sum += term, leaving the low words to grow.
LINREG_INLINE void add_guarded(Guarded& sum, Words<Vector> term) {
  const Words<Vector> high = two_sum(sum.hi, term.hi), low = two_sum(sum.lo, term.lo);
  const Words<Vector> carried = two_sum(low.hi, high.lo);
  sum = {high.hi, carried.hi, sum.guard + (low.lo + carried.lo)};
}

LINREG_INLINE Guarded tidied(Guarded a) {
  const Words<Vector> high = two_sum(a.hi, a.lo), low = two_sum(high.lo, a.guard);
  return {high.hi, low.hi, low.lo};
}

// `ilogb` and `ldexp(1, ·)` without the call, for normal numbers. Below those the power is 0.
int exponent_of(double a) {
  std::int64_t bits;
  std::memcpy(&bits, &a, sizeof bits);
  return (bits >> 52) - 1023;
}

double power_of_two(int exponent) {
  const std::int64_t bits = std::int64_t{std::clamp(exponent + 1023, 0, 2046)} << 52;
  double power;
  std::memcpy(&power, &bits, sizeof power);
  return power;
}

int exponent_in_use(int natural) {
  return std::abs(natural) <= kSafeExponent || natural <= kZeroExponent ? 0 : natural;
}

bool has_safe_entries(const double* row, Index width) {
  Vector unsafe{};
  for (Index j = 0; j < width; j += kLanes) {
    const Vector size = magnitude(load(row + j));
    const auto safe = (size < kSafeEntry) & ((size > 1 / kSafeEntry) | (size == 0));
    unsafe += select(safe, Vector{}, broadcast(1));
  }
  const Vector none{};
  return std::memcmp(&unsafe, &none, sizeof none) == 0;
}

Decay in_range(Decay decay) {
  if (decay.fraction.hi >= 0x1p-64) return decay;
  const int half = std::ilogb(decay.fraction.hi) / 2 + 1;
  return {scaled(decay.fraction, -2 * half), decay.exponent + half};
}

Census discounted(Census census, const Decay& decay) {
  const DecaySums old = census.decay_sums();
  const DoubleWord second = old.second * decay.fraction * decay.fraction;
  const int unit = old.exponent + decay.exponent;
  const int exponent = std::min(unit + ((exponent_of(second.hi) + 1) >> 2), 0);
  census.decay = {scaled(old.first * decay.fraction, 2 * (unit - exponent)),
                  scaled(second, 4 * (unit - exponent)), std::max(exponent, kZeroExponent)};
  census.decayed = true;
  return census;
}

}  // namespace

Decay Decay::of_factor(double factor, int power) {
  return in_range({{factor}, std::clamp(power, 2 * kZeroExponent, 0)});
}

Decay Decay::of_halvings(double halvings) {
  if (halvings < 1) return {fast_two_sum(1.0, std::expm1(-halvings * std::log(2.0)))};
  const int half = halvings <= 64 ? 0 : std::min(halvings / 2, -2.0 * kZeroExponent);
  return {{std::exp2(-std::min(halvings - 2 * half, 64.0))}, -half};
}

Decay operator*(const Decay& a, const Decay& b) {
  return in_range({a.fraction * b.fraction, std::max(a.exponent + b.exponent, 2 * kZeroExponent)});
}

double Rows::read(Index i, double* row) const {
  row[0] = 1;
  for (Index j = 0; j < x.columns; ++j) row[1 + j] = x(i, j);
  for (Index j = 0; j < y.columns; ++j) row[1 + x.columns + j] = y(i, j);
  if (!weights.data) return 1;
  return weights(i) >= 0 && weights(i) < least_weight(weights) ? 0 : weights(i);
}

Sums::Sums(Index width, Index full_rows) : width(width), full_rows(full_rows), exponents(width) {
  words.resize(slot(full_rows, vectors() * kLanes));
}

// Calls visit(entries, values[i], values[j]) for each vector of entries (i, j).
template <class Visit>
LINREG_INLINE void Sums::for_each_pair(const double* values, Visit visit) {
  Guarded* entries = words.data();
  const Index rows = full_rows, end = width;
  for (Index i = 0; i < rows; ++i) {
    const Vector left = broadcast(values[i]);
    for (Index j = i & -kLanes; j < end; j += kLanes) visit(*entries++, left, load(values + j));
  }
  for (Index j = rows & -kLanes; j < end; j += kLanes) {
    visit(*entries++, load(values + j), load(values + j));
  }
}

int Sums::natural_exponent(Index j) const {
  if (!(diagonal(j) > 0)) return kZeroExponent;
  return std::max(exponents[j] + ((exponent_of(diagonal(j)) + 1) >> 1), kZeroExponent);
}

double Sums::overlap(Index j) const {
  const auto cosine = [&](Index a, Index b) {
    const double entry = std::abs(words[slot(a, b)].hi[b % kLanes]);
    return entry > 0 ? entry / std::sqrt(diagonal(a)) / std::sqrt(diagonal(b)) : 0;
  };
  double least = 1;
  for (Index y = full_rows; y < width; ++y) least = std::min(least, cosine(j, y));
  return std::max(cosine(0, j), least);
}

void Sums::clear_faded(Type type) {
  if (!census.decayed) return;
  const int digits = type == Type::kFloat32 ? 23 : 52, ones = natural_exponent(0);
  const double least = type == Type::kFloat32 ? 0x1p-103 : 0x1p-970;
  for (Index j = 1; j < full_rows; ++j) {
    const int exponent = natural_exponent(j);
    const bool faded =
        exponent < 2 * kLeastDecayExponent || (exponent - ones < -digits && overlap(j) < least);
    if (!faded || diagonal(j) == 0) continue;
    std::vector<double> kept(vectors() * kLanes, 1);
    kept[j] = exponents[j] = 0;
    multiply(kept);
  }
}

void Sums::clear() {
  std::fill(words.begin(), words.end(), Guarded{});
  std::fill(exponents.begin(), exponents.end(), 0);
  unscaled = valid = true;
  census = {};
  noise = 0;
}

void Sums::normalise() {
  for (Guarded& entries : words) entries = tidied(entries);
}

void Sums::rescale(const std::vector<int>& wanted) {
  std::vector<double> factors(vectors() * kLanes);
  unscaled = true;
  for (Index j = 0; j < width; ++j) {
    if (natural_exponent(j) > kZeroExponent) factors[j] = power_of_two(exponents[j] - wanted[j]);
    exponents[j] = wanted[j];
    unscaled &= wanted[j] == 0;
  }
  multiply(factors);
}

void Sums::multiply(const std::vector<double>& factors) {
  for_each_pair(factors.data(), [](Guarded& a, Vector left, Vector right) {
    a = {a.hi * left * right, a.lo * left * right, a.guard * left * right};
  });
}

void Sums::keep_in_range() {
  bool safe = unscaled;
  for (Index j = 0; j < width; ++j) safe &= diagonal(j) == 0 || diagonal(j) > 1 / kSafeRange;
  if (safe) return;
  std::vector<int> wanted(width);
  for (Index j = 0; j < width; ++j) wanted[j] = exponent_in_use(natural_exponent(j));
  rescale(wanted);
}

void Sums::set_to_sum(const Sums& a, const Sums& b) {
  const Guarded *first = a.words.data(), *second = b.words.data();
  Aligned<Guarded> rescaled;
  if (a.unscaled && b.unscaled) {
    if (!unscaled) std::fill(exponents.begin(), exponents.end(), 0);
    unscaled = true;
  } else {
    std::vector<int> wanted(width);
    for (Index j = 0; j < width; ++j) {
      wanted[j] = exponent_in_use(std::max(a.natural_exponent(j), b.natural_exponent(j)));
    }
    Sums other = b;
    if (this != &a) *this = a;
    rescale(wanted);
    other.rescale(wanted);
    rescaled = std::move(other.words);
    first = words.data(), second = rescaled.data();
  }
  for (Guarded& entries : words) {
    Guarded sum = *first++;
    sum.guard += second->guard;
    add_guarded(sum, {second->hi, second->lo});
    entries = tidied(sum);
    ++second;
  }
  valid = a.valid && b.valid;
  census = a.census + b.census;
  noise = std::max(a.noise, b.noise);
}

void Sums::discount(const Decay& decay) {
  if (decay.is_one() || census.count == 0) return;
  const Words<Vector> factor = broadcast(decay.fraction);
  for (Guarded& a : words) {
    const Words<Vector> large = two_product(a.hi, factor.hi);
    const Words<Vector> of_lo = two_product(a.lo, factor.hi), by_lo = two_product(a.hi, factor.lo);
    const Words<Vector> middle = two_sum(of_lo.hi, by_lo.hi), low = two_sum(middle.hi, large.lo);
    const Vector small = (of_lo.lo + by_lo.lo) + (a.guard * factor.hi + a.lo * factor.lo);
    a = tidied({large.hi, low.hi, small + (middle.lo + low.lo)});
  }
  census = discounted(census, decay);
  if (decay.exponent) {
    for (int& exponent : exponents) exponent += decay.exponent;
    unscaled = false;
  }
  keep_in_range();
}

void Sums::add_products(const double* row, double weight) {
  if (weight == 1) {
    return for_each_pair(row, [](Guarded& sum, Vector left, Vector right) {
      add_guarded(sum, two_product(left, right));
    });
  }
  for_each_pair(row, [weight](Guarded& sum, Vector left, Vector right) {
    add_guarded(sum, product(two_product(broadcast(weight), left), right));
  });
}

void Sums::add_row(const double* row, double weight, const Decay& decay) {
  if (!(weight > 0 && weight < INFINITY)) {
    valid &= weight == 0;
    census.count += weight > 0;
    return;
  }
  const double decayed = weight * decay.fraction.hi;
  if (unscaled && decay.exponent == 0 && decayed > 1 / kSafeWeight && decayed < kSafeWeight &&
      has_safe_entries(row, width)) {
    add_products(row, decayed);
  } else {
    add_extreme_row(row, weight, decay);
  }
  if (weight != 1) {
    census.log_weight_sum = census.log_weight_sum + DoubleWord{std::log(weight)};
    census.weighted = true;
  }
  if (census.decayed || !decay.is_one()) {
    const DecaySums own{decay.fraction, decay.fraction * decay.fraction, decay.exponent};
    census = census + Census{1, {}, false, false, true, own};
  } else {
    ++census.count;
  }
  noise = std::max(noise, kRowNoise);
  // After m rows the guard word itself has lost at most m³ cubed roundoffs.
  if (census.count % kPieceRows == 0) normalise();
  if (width > 32 || census.count % kPieceRows == 0) checkpoint(kWorkBetweenLooks / 16);
}

// The row is summed alone, with the exponents of √weight·|entry|, and then merged.
void Sums::add_extreme_row(const double* row, double weight, const Decay& decay) {
  valid &= std::all_of(row, row + width, [](double entry) { return std::isfinite(entry); });
  if (!valid) return;
  Sums one(width, full_rows);
  std::vector<double> fractions(vectors() * kLanes);
  const int half = std::ilogb(weight) / 2;
  for (Index j = 0; j < width; ++j) {
    fractions[j] = std::frexp(row[j], &one.exponents[j]);
    one.exponents[j] += half + decay.exponent;
  }
  one.unscaled = false;
  one.add_products(fractions.data(), scaled(weight, -2 * half) * decay.fraction.hi);
  add(one);
}

void Sums::add_rows(const Rows& rows) {
  const Index n = rows.x.rows;
  if (n < kFewRows) {
    std::vector<double> row(vectors() * kLanes);
    for (Index i = 0; i < n; ++i) add_row(row.data(), rows.read(i, row.data()));
    return normalise();
  }
  Sums piece(width, full_rows);
  for (Index start = 0; start < n; start += kPieceRows) {
    const Rows some = rows.some(start, std::min(kPieceRows, n - start));
    Design design(some.x, some.y, some.weights);
    add_piece(design, piece);
  }
}

void Sums::add_piece(Design& design, Sums& piece, const Threads& threads) {
  const WeightSummary summary = design.summarise_weights();
  valid &= summary.valid;
  census = census + summary;
  if (!valid || summary.count == 0) return;
  Gram gram = sum_gram(design, Precision::kTwice, threads, kShortBlock);
  if (!(valid = gram.finite)) return;
  Guarded* entries = piece.words.data();
  for (Index i = 0; i <= full_rows; ++i) {
    for (Index j = i & -kLanes; j < width; j += kLanes) {
      const Words<Vector> sum = gram.sums.get_lanes(i, j);
      *entries++ = {sum.hi, sum.lo};
    }
  }
  piece.exponents = std::move(gram.exponents);
  piece.unscaled = std::count(piece.exponents.begin(), piece.exponents.end(), 0) == width;
  piece.noise = gram.noise;
  add(piece);
}

Gram Sums::gram(const std::vector<Index>& columns, Index terms) const {
  const Index size = columns.size();
  Gram gram{Matrix(terms + 1, size, Precision::kTwice), std::vector<int>(size), noise};
  for (Index a = 0; a < size; ++a) {
    gram.exponents[a] = exponents[columns[a]];
    const Guarded* row = &words[slot(columns[a], columns[a])] - columns[a] / kLanes;
    for (Index b = a; b < (a < terms ? size : a + 1); ++b) {
      const Guarded& entries = row[columns[b] / kLanes];
      const DoubleWord entry{entries.hi[columns[b] % kLanes], entries.lo[columns[b] % kLanes]};
      if (a < terms) gram.sums.set(a, b, entry);
      if (b < terms) gram.sums.set(b, a, entry);
      if (a == b) gram.sums.set(terms, a, entry);
    }
  }
  return gram;
}

}  // namespace linreg::scale
