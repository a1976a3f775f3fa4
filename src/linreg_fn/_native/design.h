// The rows of A = [1, x, y] and their weights, read in place from the caller's arrays.
#pragma once

#include <optional>
#include <vector>

#include "numerics/matrix.h"

namespace linreg {

// A matrix of the caller's, of either float type and in any order. Steps count entries.
struct Table {
  const char* data = nullptr;
  Type type = Type::kFloat64;
  Index rows = 0, columns = 0, row_step = 0, column_step = 0;

  Table() = default;
  explicit Table(const Array& array);  // Of one or two axes.
  explicit Table(const Block& block);

  double operator()(Index i, Index j = 0) const {
    const Index at = i * row_step + j * column_step;
    return type == Type::kFloat32 ? reinterpret_cast<const float*>(data)[at]
                                  : reinterpret_cast<const double*>(data)[at];
  }
  Table part(Index i, Index j, Index height, Index width) const;
  Table transposed() const;
  Table every(Index stride) const;  // Rows 0, stride, 2·stride, ...
};

// A subnormal weight counts as zero, as it does in the derivatives that XLA computes.
double least_weight(const Table& weights);

// to = from, where `to` may be transposed. Nothing else is written, not even padding.
void read_table(Block to, Table from);

// The sums of decay factors d and of their squares, for d in units of 4^exponent.
struct DecaySums {
  DoubleWord first, second;
  int exponent = 0;
};

// As Python's `Census`: what is counted of the live rows.
struct Census {
  std::uint64_t count = 0;
  DoubleWord log_weight_sum;
  bool weighted = false, rounded = false, decayed = false;
  DecaySums decay;  // Only if `decayed`. Otherwise `count` says it all.

  DecaySums decay_sums() const;
  double effective_rows() const;  // (Σd)²/Σd²
  // Σd²/Σd is this times 4^decay.exponent.
  double mean_decay() const { return decayed ? decay.second.hi / decay.first.hi : 1; }

  // One row that stands for `copies` rows, which share its weight.
  void count_row(double weight, double copies);
};

Census operator+(const Census& a, const Census& b);

// The census of rows that stand for `counts` rows each.
Census counted(const Table& weights, const Table& counts);

struct WeightSummary : Census {
  bool valid = true;  // No weight is negative, infinite or NaN.
};

// For signatures: the arrays of Python's `Rows`, and where they are among the arguments.
#define LINREG_ROWS \
  "rows.x:f(n,p) rows.y:f(n,k) rows.weights:f(n)? rows.counts:f(n)? rows.columns:b(p)? "
enum RowsField { kX, kY, kWeights, kCounts, kMask, kRowsFields };

// The same for a sparse x, whose index comes after the kernel's other arrays.
#define LINREG_SPARSE_ROWS \
  "rows.x.values:f(e) rows.y:f(n,k) rows.weights:f(n)? rows.counts:f(n)? rows.columns:b(p)? "
#define LINREG_SPARSE_INDEX "rows.x.indices:i(e) rows.x.starts:i(n) rows.x.ends:i(n) "

// As Python's `Sparse`: row i has the `values` from starts[i] to ends[i], in the columns `indices`.
struct Sparse {
  Table values;
  Array indices, starts, ends;
  Index count = 0;                   // Of the entries in all the rows.
  std::vector<std::int32_t> places;  // Each column of x as one of A, or 0 if it does not exist.
};

struct Design {
  Table x, y, weights;           // Without data, `weights` are ones.
  std::vector<Index> features;   // The columns of x that exist, in increasing order.
  std::vector<int> exponents;    // Column j of A is read divided by 2^exponents[j].
  Batch* sharers = nullptr;      // The batch, if all its members have these rows.
  std::optional<Sparse> sparse;  // With this, `x` has only a shape.

  Design(Table x, Table y, Table weights, std::vector<Index> features);
  Design(Table x, Table y, Table weights);  // With every column of x.

  // `count` rows from `start` on, of LINREG_SPARSE_ROWS with p columns and LINREG_SPARSE_INDEX.
  static Design of_sparse(const Array* rows, const Array* index, Index p,
                          std::vector<Index> features, Index start, Index count);

  Index n() const { return x.rows; }
  Index p() const { return features.size(); }
  Index k() const { return y.columns; }
  Index width() const { return 1 + p() + k(); }
  bool weighted() const { return weights.data; }
  Index entries() const { return sparse ? sparse->count + n() * (1 + k()) : n() * width(); }
  Index entries_a_row() const { return sparse ? entries() / std::max<Index>(n(), 1) : width(); }

  // Calls visit(j, value) for each column j of A in which row i of a sparse x has an entry.
  template <class Visit>
  void for_stored(Index i, Visit visit) const {
    const Index end = sparse->ends.at<std::int32_t>(i), columns = x.columns;
    for (Index at = sparse->starts.at<std::int32_t>(i), last = -1; at < end; ++at) {
      const Index column = sparse->indices.at<std::int32_t>(at);
      require(last < column && column < columns, "a sparse row's columns must rise, within x");
      if (const Index j = sparse->places[column]) visit(j, sparse->values(at));
      last = column;
    }
  }

  WeightSummary summarise_weights() const;
  std::vector<Index> live_rows() const;

  // Reads rows.rows rows from `start` on, and if there are weights, those into the one row of
  // `row_weights`. A dead row is all zeros. `rows` may be transposed, and takes the columns from
  // `left` on.
  void read(Index start, Block rows, Block row_weights, Index left = 0) const;

  // The memory that holds the features of up to `count` rows from `start` on, if it is dense.
  Lookahead lookahead(Index start, Index count) const;

  // Twice the precision is no more range. Given a row of the columns' weighted sums of squares,
  // this finds exponents for those that have overflowed or underflowed, or soon would.
  enum class Range { kKept, kChanged, kNotFinite };
  Range bring_into_range(Block squares);
};

// Sums of squares within this factor of 1 leave room for their products, inverses and low words.
constexpr double kSafeRange = 0x1p400;

// Consecutive rows that are summed apart, each by one task. They depend on the shape alone, and
// their sums are added in order, so the threads change no bit.
struct Parts {
  Index count, rows;

  // `sum_entries` is the size of a part's sum, and `products` what each row costs.
  Parts(const Design& design, Index block_rows, Index sum_entries, Index products);
};

}  // namespace linreg
