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

// c += sign·a·b on the tile whose corner is (i, j).
template <int Rows, int Vectors>
void plain_tile(const Block& c, const Block& a, const Block& b, double sign, Index i, Index j,
                Lookahead& ahead) {
  Lookahead own = ahead;
  Vector sum[Rows][Vectors] = {};
  const double *left = &a(i, 0), *right = &b(0, j);
  for (Index l = 0; l < b.rows; ++l) {
    own.step();
    Vector row[Vectors];
    LINREG_UNROLL for (int v = 0; v < Vectors; ++v) row[v] =
        load(right + l * b.row_step + v * kLanes);
    LINREG_UNROLL for (int r = 0; r < Rows; ++r) {
      const Vector entry = broadcast(left[l * a.column_step + r * a.row_step]);
      LINREG_UNROLL for (int v = 0; v < Vectors; ++v) sum[r][v] =
          multiply_add(entry, row[v], sum[r][v]);
    }
  }
  ahead = own;
  double* const corner = &c(i, j);
  const Index step = c.row_step;
  LINREG_UNROLL for (int r = 0; r < Rows; ++r) {
    LINREG_UNROLL for (int v = 0; v < Vectors; ++v) {
      double* to = corner + r * step + v * kLanes;
      store(to, multiply_add(broadcast(sign), sum[r][v], load(to)));
    }
  }
}

}  // namespace linreg
