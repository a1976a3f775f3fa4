// Dense matrices of doubles or of double words, and their products.
#pragma once

#include <algorithm>
#include <memory>

#include "numerics/double_word.h"
#include "numerics/lookahead.h"

namespace linreg {

enum class Precision { kPlain, kTwice };

constexpr Index round_up(Index a, Index multiple) {
  return (a + multiple - 1) / multiple * multiple;
}

// A view of a matrix. Its low words are a second plane, which is null in plain precision. Unless it
// is transposed, its rows are contiguous and padded with zeros to whole vectors.
struct Block {
  double *hi = nullptr, *lo = nullptr;
  Index rows = 0, columns = 0, row_step = 0, column_step = 1;

  Precision precision() const { return lo ? Precision::kTwice : Precision::kPlain; }
  Index offset(Index i, Index j) const { return i * row_step + j * column_step; }

  // The high word, which is the value to plain precision.
  double& operator()(Index i, Index j) const { return hi[offset(i, j)]; }

  LINREG_INLINE DoubleWord get(Index i, Index j) const {
    return {hi[offset(i, j)], lo ? lo[offset(i, j)] : 0};
  }
  LINREG_INLINE void set(Index i, Index j, DoubleWord value) const {
    hi[offset(i, j)] = value.hi;
    if (lo) lo[offset(i, j)] = value.lo;
  }
  void add(Index i, Index j, DoubleWord value) const { set(i, j, get(i, j) + value); }

  // kLanes entries of row i, from column j on.
  LINREG_INLINE Words<Vector> get_lanes(Index i, Index j) const {
    return {load(hi + i * row_step + j), lo ? load(lo + i * row_step + j) : Vector{}};
  }
  LINREG_INLINE void set_lanes(Index i, Index j, Words<Vector> value) const {
    store(hi + i * row_step + j, value.hi);
    if (lo) store(lo + i * row_step + j, value.lo);
  }

  Block part(Index i, Index j, Index height, Index width) const {
    return {hi + offset(i, j), lo ? lo + offset(i, j) : lo, height, width, row_step, column_step};
  }
  Block from(Index i, Index j) const { return part(i, j, rows - i, columns - j); }
  Block some_rows(Index first, Index count) const { return part(first, 0, count, columns); }
  Block row(Index i) const { return some_rows(i, 1); }
  Block transposed() const { return {hi, lo, columns, rows, column_step, row_step}; }
  Block rounded() const { return {hi, nullptr, rows, columns, row_step, column_step}; }
};

// A matrix that owns its entries, which start as zeros.
class Matrix : public Block {
 public:
  Matrix() = default;
  Matrix(Index rows, Index columns, Precision precision);

  void keep_rows(Index first, Index count) { Block::operator=(some_rows(first, count)); }

 private:
  struct Free {
    void operator()(void* memory) const;
  };
  std::unique_ptr<void, Free> memory_;
};

// In what follows, the precision of the matrix that is written is that of the arithmetic. Only the
// left factor of a product may be transposed.

void copy(Block to, Block from);
Matrix copy_of(Block from, Precision precision);
Matrix transpose_of(Block from);

// The columns of `from` that are listed, side by side.
Matrix gather_columns(Block from, const std::vector<Index>& columns);

// to += factor·from.
void add_multiple(Block to, DoubleWord factor, Block from);

// a *= factor.
void multiply(Block a, DoubleWord factor);

// c += sign·a·b, for a sign of ±1.
void add_product(Block c, Block a, Block b, double sign = 1, const Threads& threads = {});
void add_product(const Block& c, const Block& a, const Block& b, Lookahead& ahead);
Matrix product(Block a, Block b, Precision precision, const Threads& threads = {});

// The inner product of two rows, in double words.
DoubleWord dot(Block a, Block b);
DoubleWord dot(Block a, Block b, Lookahead& ahead);

// a·bᵀ, by inner products.
Matrix product_transposed(Block a, Block b, Precision precision, const Threads& threads = {});

}  // namespace linreg
