// Plain vectors, whose lengths change as features are freed and held.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "numerics/simd.h"

namespace linreg::constrained {

using Values = std::vector<double>;
using Indices = std::vector<Index>;

// Calls task(start, count) for runs of columns that cover `columns`, each of which fits in a cache.
template <class Task>
void for_runs(const Threads& threads, Index columns, Index length, Task task) {
  const Index run = std::max<Index>(1, (1 << 12) / length) * 8, runs = (columns + run - 1) / run;
  const Index tasks = std::clamp<Index>(runs / 8, 1, threads.count);
  parallel_for(threads, tasks, [&](Index share) {
    for (Index at = runs * share / tasks; at < runs * (share + 1) / tasks; ++at) {
      checkpoint(run * length);
      task(at * run, std::min(run, columns - at * run));
    }
  });
}

// 0, 1, …, count − 1.
inline Indices first(Index count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

// Vectors that are read together share loads and stores, and hide each other's latency.
constexpr Index kTogether = 4;
template <class T>
using Several = std::array<T, kTogether>;

// Calls visit(i, count) for each run of `count` entries from i on, a vector or less.
template <class Visit>
LINREG_INLINE void for_lanes(Index size, Visit visit) {
  Index i = 0;
  for (; i + kLanes <= size; i += kLanes) visit(i, kLanes);
  if (i < size) visit(i, size - i);
}

inline double inner(const double* a, const double* b, Index size) {
  Vector even{}, odd{};
  for_lanes(size, [&](Index i, Index count) LINREG_INLINE_LAMBDA {
    even =
        std::exchange(odd, multiply_add(load_first(a + i, count), load_first(b + i, count), even));
  });
  return sum_lanes(even + odd);
}

inline Several<double> inner(const double* a, const Several<const double*> b, Index size) {
  Vector sums[kTogether] = {};
  for_lanes(size, [&](Index i, Index count) LINREG_INLINE_LAMBDA {
    LINREG_UNROLL for (Index l = 0; l < kTogether; ++l) {
      sums[l] = multiply_add(load_first(a + i, count), load_first(b[l] + i, count), sums[l]);
    }
  });
  Several<double> result;
  LINREG_UNROLL for (Index l = 0; l < kTogether; ++l) result[l] = sum_lanes(sums[l]);
  return result;
}

// a·b, over the length of a.
inline double inner(const Values& a, const Values& b) {
  return inner(a.data(), b.data(), a.size());
}

inline double length_of(const Values& a) { return std::sqrt(inner(a, a)); }

// to += Σ factorsₗ·fromₗ.
inline void add_to(double* to, const Several<double> factors, const Several<const double*> from,
                   Index size) {
  for_lanes(size, [&](Index i, Index count) LINREG_INLINE_LAMBDA {
    Vector sum = load_first(to + i, count);
    LINREG_UNROLL for (Index l = 0; l < kTogether; ++l) {
      sum = multiply_add(broadcast(factors[l]), load_first(from[l] + i, count), sum);
    }
    store_first(to + i, sum, count);
  });
}

// to += factor·from.
inline void add_to(Values& to, double factor, const Values& from) {
  for (std::size_t i = 0; i < to.size(); ++i) to[i] += factor * from[i];
}

inline Values magnitudes(Values a) {
  for (double& entry : a) entry = std::abs(entry);
  return a;
}

// The entries of `a` that are listed.
inline Values gather(const Values& a, const Indices& indices) {
  Values result(indices.size());
  for (std::size_t i = 0; i < indices.size(); ++i) result[i] = a[indices[i]];
  return result;
}

// The product of a matrix, given by its rows, with v.
inline Values times(const std::vector<Values>& rows, const Values& v) {
  Values result;
  for (const Values& row : rows) result.push_back(inner(row, v));
  return result;
}

// to += sign·Σ factorsᵢ·rowsᵢ.
inline void add_rows(Values& to, const Values& factors, const std::vector<Values>& rows,
                     double sign = 1) {
  for (std::size_t i = 0; i < rows.size(); ++i) add_to(to, sign * factors[i], rows[i]);
}

}  // namespace linreg::constrained
