// Columns side by side. T is a `Vector` with a column in each lane, or a double for one alone.
//
// The columns share every look-up of a level, which is most of the work. No lane ever reads
// another, so a column has the same bits in any company.
#pragma once

#include "design.h"

namespace linreg::panel {

template <class T>
constexpr int kWidth = sizeof(T) / sizeof(double);

// What comparing two gives. `flags ? a : b` then chooses in each lane.
template <class T>
using Flags = decltype(T{} < T{});

template <class T>
LINREG_INLINE auto lane(T a, [[maybe_unused]] int at) {
  if constexpr (std::is_arithmetic_v<T>) {
    return a;
  } else {
    return a[at];
  }
}

// of(0), of(1), ... in the lanes.
template <class T, class Of>
LINREG_INLINE T by_lane(Of of) {
  if constexpr (std::is_arithmetic_v<T>) {
    return of(0);
  } else {
    T a{};
    LINREG_UNROLL for (int at = 0; at < kLanes; ++at) a[at] = of(at);
    return a;
  }
}

template <class T>
LINREG_INLINE T in_all(double a) {
  return a - T{};
}

template <class T>
bool any(Flags<T> flags) {
  for (int at = 0; at < kWidth<T>; ++at) {
    if (lane(flags, at)) return true;
  }
  return false;
}

template <class T>
T root(T a) {
  return by_lane<T>([&](int at) { return std::sqrt(lane(a, at)); });
}

// As std::max, which gives `a` if either is NaN.
template <class T>
LINREG_INLINE T greater(T a, T b) {
  return a < b ? b : a;
}

// A row of a table of at most kWidth columns. Spare lanes repeat the last, and so add no steps.
template <class T>
LINREG_INLINE T row_of(const Table& table, Index i) {
  const auto read = [&](auto* entries) LINREG_INLINE_LAMBDA {
    return by_lane<T>([&](int at) LINREG_INLINE_LAMBDA -> double {
      return entries[i * table.row_step +
                     std::min<Index>(at, table.columns - 1) * table.column_step];
    });
  };
  return table.type == Type::kFloat32 ? read(reinterpret_cast<const float*>(table.data))
                                      : read(reinterpret_cast<const double*>(table.data));
}

}  // namespace linreg::panel
