// Vectors of doubles, as wide as the instruction set of this build. All processor-specific code of
// the kernels is here.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernel.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define LINREG_INLINE inline __attribute__((always_inline))
#define LINREG_INLINE_LAMBDA __attribute__((always_inline))
// An array stays in registers only if every loop over it is unrolled early.
#define LINREG_UNROLL _Pragma("GCC unroll 16")

namespace linreg {

#if defined(__AVX512F__)
constexpr int kLanes = 8, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 4, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 2, kRegisters = 32;
#else
constexpr int kLanes = 2, kRegisters = 16;
#endif

#if defined(__AVX2__) || defined(__aarch64__)
constexpr bool kFused = true;
#else
constexpr bool kFused = false;
#endif

using Vector = double __attribute__((vector_size(8 * kLanes)));
using Integers = std::int64_t __attribute__((vector_size(8 * kLanes)));
using Floats = float __attribute__((vector_size(4 * kLanes)));

LINREG_INLINE Vector broadcast(double a) { return a - Vector{}; }

// a·b + c, rounded once if kFused and otherwise twice.
LINREG_INLINE double multiply_add(double a, double b, double c) {
  return kFused ? std::fma(a, b, c) : a * b + c;
}

LINREG_INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  return Vector(vfmaq_f64(float64x2_t(c), float64x2_t(a), float64x2_t(b)));
#else
  return a * b + c;
#endif
}

LINREG_INLINE Vector load(const double* from) {
  Vector v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

LINREG_INLINE Vector load(const float* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  return Vector{from[0], from[1]};
#endif
}

// `v`, kept in a register. With 16 of them, GCC would rather load it again for each of its uses.
LINREG_INLINE Vector held(Vector v) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  asm("" : "+x"(v));
#endif
  return v;
}

LINREG_INLINE void store(double* to, Vector v) { std::memcpy(to, &v, sizeof v); }

// The first `count` lanes, 0 ≤ count ≤ kLanes, and zeros. No other memory is touched.
template <class T>
LINREG_INLINE Vector load_first(const T* from, Index count) {
#if defined(__AVX512F__)
  const __mmask8 mask = (1 << count) - 1;
  if constexpr (std::is_same_v<T, double>) {
    return _mm512_maskz_loadu_pd(mask, from);
  } else {
    return _mm512_maskz_cvtps_pd(mask, _mm256_maskz_loadu_ps(mask, from));
  }
#else
  if (count == kLanes) return load(from);
  Vector v{};
  for (int i = 0; i < kLanes; ++i) v[i] = i < count ? from[i] : 0;
  return v;
#endif
}

LINREG_INLINE void store_first(double* to, Vector v, Index count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_pd(to, (1 << count) - 1, v);
#else
  if (count == kLanes) return store(to, v);
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = v[i];
  }
#endif
}

// Each lane of `a` where a comparison gave true, and of `b` elsewhere.
template <class Mask>
LINREG_INLINE Vector select(Mask mask, Vector a, Vector b) {
  return Vector((Integers(mask) & Integers(a)) | (~Integers(mask) & Integers(b)));
}

LINREG_INLINE Vector magnitude(Vector a) { return Vector(Integers(a) & INT64_MAX); }

LINREG_INLINE double sum_lanes(Vector v) {
  double sum = 0;
  for (int i = 0; i < kLanes; ++i) sum += v[i];
  return sum;
}

// The lanes Picks... of a and b laid end to end.
template <int... Picks>
LINREG_INLINE Vector shuffle(Vector a, Vector b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Picks...);
#else
  return __builtin_shuffle(a, b, Integers{Picks...});
#endif
}

// Exchanges the odd runs of Run lanes in `a` with the even ones in `b`.
template <int Run, int... Lane>
LINREG_INLINE void exchange(Vector& a, Vector& b, std::integer_sequence<int, Lane...>) {
  const Vector even = shuffle<((Lane & Run) ? kLanes + Lane - Run : Lane)...>(a, b);
  b = shuffle<((Lane & Run) ? kLanes + Lane : Lane + Run)...>(a, b);
  a = even;
}

template <int Run>
LINREG_INLINE void exchange(Vector& a, Vector& b) {
  exchange<Run>(a, b, std::make_integer_sequence<int, kLanes>());
}

template <int Run = 1>
LINREG_INLINE void transpose(Vector (&rows)[kLanes]) {
  if constexpr (Run < kLanes) {
    LINREG_UNROLL for (int i = 0; i < kLanes; ++i) {
      if (!(i & Run)) exchange<Run>(rows[i], rows[i + Run]);
    }
    transpose<2 * Run>(rows);
  }
}

}  // namespace linreg
