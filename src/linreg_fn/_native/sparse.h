// The passes over the rows of a design whose x is sparse. They take time for its stored entries.
#pragma once

#include "design.h"

namespace linreg {

// Consecutive rows of A, as `Design::read` gives them but without the zeros that are not stored.
// A row's entries are in the order of their columns, and a dead row has none.
struct SparseBlock {
  struct Entry {
    double value;
    std::int32_t column, row;
  };
  std::vector<Entry> entries;
  std::vector<Index> starts;    // Of each row's entries, and then their end.
  std::vector<double> weights;  // Of each row.

  Index rows() const { return weights.size(); }

  // Reads the rows from `start` to `end`, or as many as bring it to `most` entries.
  void read(const Design& design, Index start, Index end, Index most = INT32_MAX);
};

// z += combinations·Aᵀ on the terms, and its last k rows += yᵀ, in double words.
void add_combinations(Block z, Block combinations, const SparseBlock& a, Index k);

// sum += z·A on the first `terms` columns, in double words.
void add_products(Block sum, Block z, const SparseBlock& a, Index terms);

// As `sum_part` in gram.cc, where a share is every `shares`th row of `sums`.
void sum_sparse_part(const Block& sums, const Design& design, Index start, Index end, Index share,
                     Index shares);

// The noise of those sums, as in `Gram`.
double sparse_noise(const Design& design, const Parts& parts, Precision precision);

// How many entries `sum_sparse_part` takes at once.
Index sparse_block_entries(const Design& design);

}  // namespace linreg
