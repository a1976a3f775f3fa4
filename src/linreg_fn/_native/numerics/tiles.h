// The micro-kernel of plain matrix products: a tile of the result stays in registers, while the
// left factor is broadcast an entry at a time.
#pragma once

#include "numerics/matrix.h"

namespace linreg {

// Three quarters of the registers hold the tile, and the rest its operands.
constexpr int kTileVectors = 3, kTileRows = kRegisters / 4;
constexpr Index kTileColumns = kTileVectors * kLanes;

// Calls tile(rows, vectors, i) with compile-time sizes, for tiles that cover the rows from `i` to
// `end` and `columns` columns. Tiles have Rows rows while they can, then half as many, and so on.
template <int Rows, class Tile>
LINREG_INLINE void for_tiles(Index i, Index end, Index columns, Tile tile) {
  const std::integral_constant<int, Rows> rows;
  for (; i + Rows <= end; i += Rows) {
    if (columns > 2 * kLanes) {
      tile(rows, std::integral_constant<int, 3>(), i);
    } else if (columns > kLanes) {
      tile(rows, std::integral_constant<int, 2>(), i);
    } else {
      tile(rows, std::integral_constant<int, 1>(), i);
    }
  }
  if constexpr (Rows > 1) for_tiles<Rows / 2>(i, end, columns, tile);
}

// A tile of a large result is far away, so it is asked for while its sums are made.
template <int Rows, int Vectors>
LINREG_INLINE void prefetch_tile(const double* corner, Index row_step) {
  LINREG_UNROLL for (int r = 0; r < Rows; ++r) {
    LINREG_UNROLL for (int v = 0; v < Vectors; ++v) {
      __builtin_prefetch(corner + r * row_step + v * kLanes, 0, 2);
    }
  }
}

// c += sign·a·b on the tile at the top left of c. Knowing that `a` is transposed frees registers.
template <int Rows, int Vectors, bool Transposed>
__attribute__((noinline)) void plain_tile(const Block& c, const Block& a, const Block& b,
                                          double sign, Lookahead& ahead) {
  double* const corner = c.hi;
  const Index step = c.row_step, down = Transposed ? 1 : a.row_step;
  const Index left_step = a.column_step, right_step = b.row_step;
  prefetch_tile<Rows, Vectors>(corner, step);
  Vector sum[Rows][Vectors] = {};
  const double *const left = a.hi, *const right = b.hi;
  ahead.during(b.rows, Vectors, [&](Index l) LINREG_INLINE_LAMBDA {
    Vector row[Vectors];
    LINREG_UNROLL for (int v = 0; v < Vectors; ++v) row[v] =
        held(load(right + l * right_step + v * kLanes));
    LINREG_UNROLL for (int r = 0; r < Rows; ++r) {
      const Vector entry = broadcast(left[l * left_step + r * down]);
      LINREG_UNROLL for (int v = 0; v < Vectors; ++v) sum[r][v] =
          multiply_add(entry, row[v], sum[r][v]);
    }
  });
  LINREG_UNROLL for (int r = 0; r < Rows; ++r) {
    LINREG_UNROLL for (int v = 0; v < Vectors; ++v) {
      double* to = corner + r * step + v * kLanes;
      store(to, multiply_add(broadcast(sign), sum[r][v], load(to)));
    }
  }
}

}  // namespace linreg
