// Plain vectors, whose lengths change as features are freed and held.
#pragma once

#include <numeric>
#include <vector>

#include "numerics/simd.h"

namespace linreg::constrained {

using Values = std::vector<double>;
using Indices = std::vector<Index>;

// 0, 1, …, count − 1.
inline Indices first(Index count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

// a·b, over the length of a.
inline double inner(const Values& a, const Values& b) {
  const Index size = a.size(), whole = size / kLanes * kLanes;
  Vector sum =
      load_first(a.data() + whole, size - whole) * load_first(b.data() + whole, size - whole);
  for (Index i = 0; i < whole; i += kLanes) sum = multiply_add(load(&a[i]), load(&b[i]), sum);
  return sum_lanes(sum);
}

inline double length_of(const Values& a) { return std::sqrt(inner(a, a)); }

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
  Values result;
  for (Index i : indices) result.push_back(a[i]);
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
