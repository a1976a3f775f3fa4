// Pairs of doubles, or of vectors of them, whose unevaluated sum has twice the digits of one.
// They need IEEE arithmetic with no contraction, which CMakeLists.txt asks for.
#pragma once

#include <cstring>
#include <type_traits>

#include "numerics/simd.h"

namespace linreg {

// The unit roundoff of a double: half its eps.
constexpr double kRoundoff = 0x1p-53;

template <class T>
struct Words {
  T hi{}, lo{};
};

using DoubleWord = Words<double>;

// The rounded sum and its exact error (Knuth).
template <class T>
LINREG_INLINE Words<T> two_sum(T a, T b) {
  const T sum = a + b, from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

// The same, where |a| ≥ |b| (Dekker).
template <class T>
LINREG_INLINE Words<T> fast_two_sum(T a, T b) {
  const T sum = a + b;
  return {sum, b - (sum - a)};
}

// `a` rounded to 26 bits, so that heads and what they leave have exact products. It rounds the bits
// themselves, since Veltkamp's multiple of `a` would overflow from 2⁹⁹⁶ on.
template <class T>
LINREG_INLINE T head_of(T a) {
  const T most = T{} + 0x1.ffffff8p1023;
  a = a < most ? a : most;
  a = a > -most ? a : -most;
  std::conditional_t<std::is_same_v<T, double>, std::int64_t, Integers> bits;
  std::memcpy(&bits, &a, sizeof a);
  bits = (bits + (1 << 26)) & -(std::int64_t{1} << 27);
  std::memcpy(&a, &bits, sizeof a);
  return a;
}

// The rounded product and its exact error (Dekker).
template <class T>
LINREG_INLINE Words<T> two_product(T a, T b) {
  const T product = a * b;
  if constexpr (kFused) return {product, multiply_add(a, b, -product)};
  const T a_head = head_of(a), a_tail = a - a_head, b_head = head_of(b), b_tail = b - b_head;
  return {product,
          ((a_head * b_head - product) + a_head * b_tail + a_tail * b_head) + a_tail * b_tail};
}

// sum += term, leaving the low word to grow. `normalised` ends a short run of these.
template <class T>
LINREG_INLINE void accumulate(Words<T>& sum, Words<T> term) {
  const Words<T> high = two_sum(sum.hi, term.hi);
  sum = {high.hi, sum.lo + (high.lo + term.lo)};
}

template <class T>
LINREG_INLINE Words<T> normalised(Words<T> a) {
  return two_sum(a.hi, a.lo);
}

// a·b, not normalised.
template <class T>
LINREG_INLINE Words<T> product(Words<T> a, T b) {
  const Words<T> high = two_product(a.hi, b);
  return {high.hi, multiply_add(a.lo, b, high.lo)};
}

template <class T>
LINREG_INLINE Words<T> product(Words<T> a, Words<T> b) {
  const Words<T> most = product(a, b.hi);
  return {most.hi, multiply_add(a.hi, b.lo, most.lo)};
}

// The error of a sum is a few squared roundoffs of |a| + |b|, and that of a product of |a·b|.
template <class T>
LINREG_INLINE Words<T> operator+(Words<T> a, Words<T> b) {
  accumulate(a, b);
  return normalised(a);
}

template <class T>
LINREG_INLINE Words<T> operator-(Words<T> a) {
  return {-a.hi, -a.lo};
}

template <class T>
LINREG_INLINE Words<T> operator-(Words<T> a, Words<T> b) {
  return a + -b;
}

template <class T, class Factor>
LINREG_INLINE Words<T> operator*(Words<T> a, Factor b) {
  const Words<T> rough = product(a, b);
  return fast_two_sum(rough.hi, rough.lo);
}

template <class T>
LINREG_INLINE Words<T> operator/(Words<T> a, Words<T> b) {
  const T quotient = a.hi / b.hi;
  const Words<T> back = product(b, quotient);
  return fast_two_sum(quotient, ((a.hi - back.hi) + (a.lo - back.lo)) / b.hi);
}

// 1/√a for a > 0, by one step of Newton's method.
inline DoubleWord inverse_root(DoubleWord a) {
  const double guess = 1 / std::sqrt(a.hi);
  const DoubleWord nearly_one = product(product(a, guess), guess);
  return fast_two_sum(guess, 0.5 * guess * ((1 - nearly_one.hi) - nearly_one.lo));
}

// a·2^exponent.
inline double scaled(double a, int exponent) { return exponent ? std::ldexp(a, exponent) : a; }

inline DoubleWord scaled(DoubleWord a, int exponent) {
  return {scaled(a.hi, exponent), scaled(a.lo, exponent)};
}

LINREG_INLINE Words<Vector> broadcast(DoubleWord a) { return {broadcast(a.hi), broadcast(a.lo)}; }

template <int Run = kLanes / 2>
LINREG_INLINE DoubleWord sum_lanes(Words<Vector> v) {
  if constexpr (Run == 0) {
    return normalised(DoubleWord{v.hi[0], v.lo[0]});
  } else {
    Words<Vector> other = v;
    exchange<Run>(v.hi, other.hi);
    exchange<Run>(v.lo, other.lo);
    accumulate(v, other);
    return sum_lanes<Run / 2>(v);
  }
}

}  // namespace linreg
