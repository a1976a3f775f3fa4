#include "gram.h"

#include "numerics/tiles.h"
#include "sparse.h"

namespace linreg {
namespace {

// g += aᵀb in double words on the tile at the top left of g. The columns of `a` have the weights.
//
// Each sum starts at S₀ = 4‖bᵢ‖‖bⱼ‖, so by Cauchy-Schwarz it stays within a quarter of S₀. Then
// S − fl(S + ab) is exact, and one more fused operation gives the error of that step: four
// operations a product. An error is at most 5u‖bᵢ‖‖bⱼ‖ for the roundoff u, so the plain sum of m of
// them is off by at most 2.5m²u²‖bᵢ‖‖bⱼ‖.
template <int Rows, int Vectors, bool Weighted>
void twice_tile(const Block& g, const Block& a, const Block& b, const double* a_norms,
                const double* b_norms, Lookahead& ahead) {
  const auto start = [&](int r, int v) { return 4 * a_norms[r] * load(b_norms + v * kLanes); };
  Vector sum[Rows][Vectors], error[Rows][Vectors] = {};
  LINREG_UNROLL for (int r = 0; r < Rows; ++r) {
    LINREG_UNROLL for (int v = 0; v < Vectors; ++v) sum[r][v] = start(r, v);
  }
  const double *const left = a.hi, *const left_low = a.lo, *const right = b.hi;
  const Index step = b.row_step;
  ahead.during(b.rows, Vectors, [&](Index l) LINREG_INLINE_LAMBDA {
    const Index at = l * step;
    Vector row[Vectors];
    LINREG_UNROLL for (int v = 0; v < Vectors; ++v) row[v] = load(right + at + v * kLanes);
    LINREG_UNROLL for (int r = 0; r < Rows; ++r) {
      const Vector entry = broadcast(left[at + r]);
      LINREG_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Vector next = multiply_add(entry, row[v], sum[r][v]);
        Vector lost = multiply_add(entry, row[v], sum[r][v] - next);
        if constexpr (!kFused) lost += two_product(entry, row[v]).lo;
        if constexpr (Weighted) lost = multiply_add(broadcast(left_low[at + r]), row[v], lost);
        error[r][v] += lost;
        sum[r][v] = next;
      }
    }
  });
  const Block total = g;
  LINREG_UNROLL for (int r = 0; r < Rows; ++r) {
    LINREG_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Words<Vector> block{sum[r][v] - start(r, v), error[r][v]};
      total.set_lanes(r, v * kLanes, total.get_lanes(r, v * kLanes) + block);
    }
  }
}

// weighted = W·rows, exactly if it has low words.
void weigh(const Block weighted, const Block rows, const Block weights) {
  for (Index i = 0; i < rows.rows; ++i) {
    const Vector weight = broadcast(weights(0, i));
    for (Index j = 0; j < rows.columns; j += kLanes) {
      weighted.set_lanes(i, j, two_product(weight, load(&rows(i, j))));
    }
  }
}

void column_norms(const Block norms, const Block weighted, const Block rows) {
  for (Index j = 0; j < rows.columns; j += kLanes) {
    Vector even{}, odd{};
    for (Index i = 0; i < rows.rows; ++i) {
      const Vector next = multiply_add(load(&weighted(i, j)), load(&rows(i, j)), even);
      even = odd;
      odd = next;
    }
    for (int l = 0; l < kLanes; ++l) norms(0, j + l) = std::sqrt(even[l] + odd[l]);
  }
}

// A block of rows, stored in panels of columns so that a tile reads consecutive memory.
class Panels {
 public:
  // No tile of any instruction set lies across two of these.
  static constexpr Index kColumns = 24;
  static_assert(kColumns % kTileColumns == 0 && kColumns % kTileRows == 0);

  Panels() = default;
  Panels(Index height, Index width, Precision precision)
      : height_(height),
        width_(width),
        entries_(height * ((width + kColumns - 1) / kColumns), std::min(width, kColumns),
                 precision) {}

  // The first `rows` rows, from column j to the end of its panel.
  Block from(Index j, Index rows) const {
    const Index within = j % kColumns;
    return entries_.part(j / kColumns * height_, within, rows,
                         std::min(kColumns - within, width_ - j));
  }

 private:
  Index height_ = 0, width_ = 0;
  Matrix entries_;
};

// Calls strip(top, j, last) for the rows from `top` on and the columns from j to `last`, each at
// most a tile, to cover `height` rows of the upper triangle in every `shares`th run of kTileColumns
// columns.
template <class Strip>
void for_upper_triangle(Index height, Index width, Index share, Index shares, Strip strip) {
  // So many columns of a block stay in the second cache, while the others pass them.
  constexpr Index kBand = 10 * Panels::kColumns;
  for (Index band = 0; band < height; band += kBand) {
    for (Index first = share * kTileColumns; first < width; first += shares * kTileColumns) {
      const Index last = std::min(width, first + kTileColumns);
      for (Index top = band; top < std::min({last, band + kBand, height}); top += kTileRows) {
        strip(top, std::max(first, top / kLanes * kLanes), last);
      }
    }
  }
}

// squares += the diagonal of aᵀb, on one vector of columns.
void add_squares(const Block squares, const Block a, const Block b) {
  Words<Vector> sum;
  for (Index i = 0; i < b.rows; ++i) accumulate(sum, product(a.get_lanes(i, 0), load(&b(i, 0))));
  squares.set_lanes(0, 0, squares.get_lanes(0, 0) + sum);
}

// Adds the products of the rows from `start` to `end` to a share of the upper triangle of `sums`.
// Its last row takes the squares of the columns that have no row there.
void sum_part(const Block& sums, const Design& design, Index start, Index end, Index block_rows,
              Index share, Index shares) {
  const Block g = sums.some_rows(0, sums.rows - 1);
  const Index width = g.columns, height = std::min(block_rows, end - start);
  const Panels right(height, width, Precision::kPlain);
  const Panels weighted = design.weighted() ? Panels(height, width, g.precision()) : Panels();
  const Panels& left = design.weighted() ? weighted : right;
  const Matrix weights = design.weighted() ? Matrix(1, height, Precision::kPlain) : Matrix();
  const Matrix norms(1, width, Precision::kPlain);
  // A row's turns in the tiles' loops, each counted by its vectors.
  const Index turns =
      (std::min(g.rows, width) / kTileRows + 1) * (width / kLanes + 1) / (g.lo ? 1 : 2) / shares;

  for (; start < end; start += height) {
    const Index count = std::min(height, end - start);
    for (Index j = 0; j < width; j += Panels::kColumns) {
      design.read(start, right.from(j, count), weights, j);
      if (design.weighted()) weigh(left.from(j, count), right.from(j, count), weights);
      if (g.lo) column_norms(norms.from(0, j), left.from(j, count), right.from(j, count));
    }
    Lookahead ahead = design.lookahead(start + height, height);
    ahead.spread_over(turns * count);
    for_upper_triangle(g.rows, width, share, shares, [&](Index top, Index j, Index last) {
      const Index bottom = std::min(top + kTileRows, g.rows);
      const Block b = right.from(j, count);
      checkpoint(count * kTileRows * kTileColumns);
      if (!g.lo) {
        return for_tiles<kTileRows>(top, bottom, last - j, [&](auto rows, auto vectors, Index i) {
          plain_tile<rows, vectors, true>(g.from(i, j), left.from(i, count).transposed(), b, 1,
                                          ahead);
        });
      }
      for_tiles<kTileRows / 2>(top, bottom, last - j, [&](auto rows, auto vectors, Index i) {
        (design.weighted() ? twice_tile<rows, vectors, true>
                           : twice_tile<rows, vectors, false>)(g.from(i, j), left.from(i, count), b,
                                                               &norms(0, i), &norms(0, j), ahead);
      });
    });
    for (Index j = g.rows / kLanes * kLanes; g.rows < width && j < width; j += kLanes) {
      if (j / kTileColumns % shares != share) continue;
      add_squares(sums.from(g.rows, j), left.from(j, count), right.from(j, count));
    }
  }
}

void mirror_upper_triangle(const Block g) {
  constexpr Index kStrip = 16;  // Rows and columns at a time, for the cache.
  for (Index left = 0; left < g.columns; left += kStrip) {
    for (Index i = left; i < g.columns; ++i) {
      for (Index j = left; j < std::min(i, left + kStrip); ++j) g.set(i, j, g.get(j, i));
    }
  }
}

Gram sum_unchecked(const Design& design, Precision precision, const Threads& threads,
                   Index block_rows) {
  const Index width = design.width(), terms = 1 + design.p();
  const Index words = precision == Precision::kTwice ? 2 : 1;
  // Tiles reach the first output too. Spare rows make whole ones, which are quicker than the small
  // ones of a remainder.
  const Index height = round_up(terms + 1, kTileRows / 2), tiled = std::min(height, width);
  const Index stored = design.entries_a_row();
  const Parts parts(design, block_rows, tiled * width * words,
                    design.sparse ? (stored + 32) * stored * words * 4
                                  : (2 * width - tiled + 32) * tiled * words / 2);
  Gram gram{Matrix(height + 1, width, precision), design.exponents};
  std::vector<Matrix> others;
  for (Index part = 1; part < parts.count; ++part)
    others.emplace_back(height + 1, width, precision);

  // Where there are more threads than parts, they share a part's columns too.
  const Index shares = std::max<Index>(1, std::min(threads.count / parts.count, width / 128));
  parallel_for(threads, parts.count * shares, [&](Index task) {
    const Index part = task / shares, start = part * parts.rows;
    const Index end = std::min(design.n(), start + parts.rows);
    const Block& sums = part ? others[part - 1] : gram.sums;
    if (design.sparse) return sum_sparse_part(sums, design, start, end, task % shares, shares);
    sum_part(sums, design, start, end, block_rows, task % shares, shares);
  });
  for (const Matrix& other : others) {
    for (Index i = 0; i <= height; ++i) {
      const Index j = std::min(i, width - 1) / kLanes * kLanes;
      add_multiple(gram.sums.part(i, j, 1, width - j), {1}, other.part(i, j, 1, width - j));
    }
  }
  for (Index j = 0; j < tiled; ++j) gram.sums.set(height, j, gram.sums.get(j, j));
  copy(gram.sums.row(terms), gram.sums.row(height));
  gram.sums.rows = terms + 1;
  mirror_upper_triangle(gram.sums.part(0, 0, terms, terms));

  // The rounding within a block, then that of each addition to a total.
  const double m = std::min(block_rows, design.n());
  const double additions = double(parts.rows) / block_rows + parts.count;
  gram.noise = precision == Precision::kPlain
                   ? (m + additions + 1) * kRoundoff
                   : (2.5 * m * m + 10 * m + 4 * additions) * kRoundoff * kRoundoff;
  if (design.sparse) gram.noise = sparse_noise(design, parts, precision);
  return gram;
}

}  // namespace

// Nearly all data is in range as it comes, and its sums say so, which saves a pass.
Gram sum_gram(Design& design, Precision precision, const Threads& threads, Index block_rows) {
  Gram gram = sum_unchecked(design, precision, threads, block_rows);
  const Design::Range range = design.bring_into_range(gram.diagonal());
  if (range == Design::Range::kChanged) {
    return sum_unchecked(design, precision, threads, block_rows);
  }
  gram.finite = range != Design::Range::kNotFinite;
  return gram;
}

Gram shared_gram(Design& design, Precision precision, const Threads& threads) {
  // All the features may cost more than the few that each member keeps, or hold a masked NaN.
  const Index p = design.x.columns, width = design.width();
  const double share = double(width) / (1 + p + design.k());
  if (!design.sharers || p > design.n() || design.sharers->members * share * share <= 1) {
    return sum_gram(design, precision, threads);
  }
  const Gram& whole = design.sharers->once(int(precision), [&] {
    Design unmasked(design.x, design.y, design.weights);
    return sum_gram(unmasked, precision, threads);
  });
  if (!whole.finite) return sum_gram(design, precision, threads);

  std::vector<Index> kept{0};
  for (Index j : design.features) kept.push_back(1 + j);
  for (Index o = 0; o < design.k(); ++o) kept.push_back(1 + p + o);
  for (Index j = 0; j < width; ++j) design.exponents[j] = whole.exponents[kept[j]];
  Gram gram{Matrix(design.p() + 2, width, precision), design.exponents, whole.noise};
  // The diagonal comes after the terms' rows, in the place of the first output's.
  for (Index i = 0; i < gram.sums.rows; ++i) {
    for (Index j = 0; j < width; ++j) gram.sums.set(i, j, whole.sums.get(kept[i], kept[j]));
  }
  return gram;
}

}  // namespace linreg
