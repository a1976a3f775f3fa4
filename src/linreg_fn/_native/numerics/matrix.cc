#include "numerics/matrix.h"

#include <cstdlib>
#include <new>

#include "numerics/tiles.h"

namespace linreg {
namespace {

constexpr Index kPerLine = kCacheLine / sizeof(double);
// So many rows of a tile's columns stay in the first cache, while the tile moves down the result.
constexpr Index kPanelRows = 128;
// Products of a task that make it worth another thread's start, at some 50 µs.
constexpr Index kTaskProducts = 1 << 21;
// A product in double words takes as long as this many plain ones.
constexpr Index kTwiceCost = 8;

// c += sign·a·b in double words, on one row of a tile.
template <int Vectors, bool LowWords>
void twice_tile(const Block& c, const Block& a, const Block& b, double sign, Index i, Index j,
                Lookahead& ahead) {
  const Block left = a.row(i), right = b.from(0, j);
  Words<Vector> sum[Vectors];
  ahead.during(b.rows, Vectors, [&](Index l) LINREG_INLINE_LAMBDA {
    const DoubleWord entry = left.get(0, l);
    if (entry.hi == 0) return;
    const Words<Vector> factor = broadcast(entry);
    LINREG_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Index at = l * right.row_step + v * kLanes;
      if constexpr (LowWords) {
        accumulate(sum[v],
                   product(factor, Words<Vector>{load(right.hi + at), load(right.lo + at)}));
      } else {
        accumulate(sum[v], product(factor, load(right.hi + at)));
      }
    }
  });
  LINREG_UNROLL for (int v = 0; v < Vectors; ++v) {
    const Words<Vector> term{sign * sum[v].hi, sign * sum[v].lo};
    c.set_lanes(i, j + v * kLanes, c.get_lanes(i, j + v * kLanes) + term);
  }
}

// c += sign·a·b on the columns of the tiles that start at j.
void add_panel(const Block& c, const Block& a, const Block& b, double sign, Index j,
               Lookahead& ahead) {
  if (!c.lo) {
    return for_tiles<kTileRows>(0, c.rows, c.columns - j, [&](auto rows, auto vectors, Index i) {
      plain_tile<rows, vectors, false>(c.from(i, j), a.from(i, 0), b.from(0, j), sign, ahead);
    });
  }
  for_tiles<1>(0, c.rows, c.columns - j, [&](auto, auto vectors, Index i) {
    b.lo ? twice_tile<vectors, true>(c, a, b, sign, i, j, ahead)
         : twice_tile<vectors, false>(c, a, b, sign, i, j, ahead);
  });
}

// The same on the panels of tiles from `first` to `end`.
void add_panels(const Block& c, const Block& a, const Block& b, double sign, Index first, Index end,
                Lookahead& ahead) {
  for (Index l = 0; l < b.rows; l += kPanelRows) {
    const Index depth = std::min(kPanelRows, b.rows - l);
    const Block left = a.part(0, l, a.rows, depth), right = b.some_rows(l, depth);
    for (Index panel = first; panel < end; ++panel) {
      checkpoint(c.rows * kTileColumns * depth);
      add_panel(c, left, right, sign, panel * kTileColumns, ahead);
    }
  }
}

Index panels_of(const Block& c) { return (c.columns + kTileColumns - 1) / kTileColumns; }

// How many tasks share `pieces` pieces of so many products in all.
Index tasks_for(Index products, Index pieces, const Threads& threads) {
  return std::max<Index>(1, std::min({products / kTaskProducts, pieces, 4 * threads.count}));
}

}  // namespace

Matrix::Matrix(Index height, Index width, Precision precision) {
  rows = height;
  columns = width;
  // Rows that are a multiple of four cache lines apart would share few of the cache's sets.
  row_step = round_up(width, kPerLine);
  if (row_step % (4 * kPerLine) == 0) row_step += kPerLine;
  const std::size_t plane = rows * row_step;
  const std::size_t bytes = plane * sizeof(double) * (precision == Precision::kTwice ? 2 : 1);
  // calloc leaves fresh pages to the thread that first writes them, but is slow for small blocks.
  const bool large = bytes > 1 << 16;
  std::size_t space = bytes + kCacheLine;
  void* memory = large ? std::calloc(space, 1) : std::malloc(space);
  if (!memory) throw std::bad_alloc();
  memory_.reset(memory);
  hi = static_cast<double*>(std::align(kCacheLine, bytes, memory, space));
  if (!large) std::memset(hi, 0, bytes);
  if (precision == Precision::kTwice) lo = hi + plane;
}

void Matrix::Free::operator()(void* memory) const { std::free(memory); }

void copy(Block to, Block from) {
  for (Index i = 0; i < to.rows; ++i) {
    for (Index j = 0; j < to.columns; j += kLanes) to.set_lanes(i, j, from.get_lanes(i, j));
  }
}

Matrix copy_of(Block from, Precision precision) {
  Matrix result(from.rows, from.columns, precision);
  copy(result, from);
  return result;
}

Matrix transpose_of(Block from) {
  Matrix result(from.columns, from.rows, from.precision());
  for (Index i = 0; i < result.rows; ++i) {
    for (Index j = 0; j < result.columns; ++j) result.set(i, j, from.get(j, i));
  }
  return result;
}

Matrix gather_columns(Block from, const std::vector<Index>& columns) {
  Matrix result(from.rows, columns.size(), from.precision());
  for (Index i = 0; i < result.rows; ++i) {
    for (Index j = 0; j < result.columns; ++j) result.set(i, j, from.get(i, columns[j]));
  }
  return result;
}

void multiply(Block a, DoubleWord factor) {
  for (Index i = 0; i < a.rows; ++i) {
    for (Index j = 0; j < a.columns; j += kLanes) {
      const Words<Vector> entries = a.get_lanes(i, j);
      a.set_lanes(i, j, a.lo ? entries * broadcast(factor) : Words<Vector>{entries.hi * factor.hi});
    }
  }
}

void add_multiple(Block to, DoubleWord factor, Block from) {
  checkpoint(to.rows * to.columns);
  for (Index i = 0; i < to.rows; ++i) {
    for (Index j = 0; j < to.columns; j += kLanes) {
      const Words<Vector> sum = to.get_lanes(i, j), term = from.get_lanes(i, j);
      to.set_lanes(i, j,
                   to.lo ? sum + product(term, broadcast(factor))
                         : Words<Vector>{sum.hi + factor.hi * term.hi});
    }
  }
}

void add_product(Block c, Block a, Block b, double sign, const Threads& threads) {
  const Index panels = panels_of(c);
  const Index products = c.rows * c.columns * b.rows * (c.lo ? kTwiceCost : 1);
  const Index tasks = tasks_for(products, panels, threads);
  parallel_for(threads, tasks, [&](Index task) {
    const Index first = tasks > 1 ? panels * task / tasks : 0;
    const Index end = tasks > 1 ? panels * (task + 1) / tasks : panels;
    Lookahead none;
    add_panels(c, a, b, sign, first, end, none);
  });
}

void add_product(const Block& c, const Block& a, const Block& b, Lookahead& ahead) {
  add_panels(c, a, b, 1, 0, panels_of(c), ahead);
}

Matrix product(Block a, Block b, Precision precision, const Threads& threads) {
  Matrix result(a.rows, b.columns, precision);
  add_product(result, a, b, 1, threads);
  return result;
}

DoubleWord dot(Block a, Block b) {
  Lookahead none;
  return dot(a, b, none);
}

DoubleWord dot(const Block a, const Block b, Lookahead& ahead) {
  // The rounding of a low word grows as the square of the run's length, so runs are short.
  constexpr Index kRun = 16 * kLanes;
  checkpoint(a.columns);
  Words<Vector> total;
  for (Index start = 0; start < a.columns; start += kRun) {
    Words<Vector> run;
    const Index vectors = (std::min(kRun, a.columns - start) + kLanes - 1) / kLanes;
    ahead.during(vectors, 1, [&](Index v) LINREG_INLINE_LAMBDA {
      const Index j = start + v * kLanes;
      accumulate(run, b.lo ? product(a.get_lanes(0, j), b.get_lanes(0, j))
                           : product(a.get_lanes(0, j), load(b.hi + j)));
    });
    total = total + run;
  }
  return sum_lanes(total);
}

Matrix product_transposed(Block a, Block b, Precision precision, const Threads& threads) {
  Matrix result(a.rows, b.rows, precision);
  const Index tasks = tasks_for(a.rows * b.rows * a.columns * kTwiceCost, a.rows, threads);
  parallel_for(threads, tasks, [&](Index task) {
    for (Index i = task; i < a.rows; i += tasks) {
      for (Index l = 0; l < b.rows; ++l) result.set(i, l, dot(a.row(i), b.row(l)));
    }
  });
  return result;
}

}  // namespace linreg
