#include "residuals.h"

#include "sparse.h"

namespace linreg {
namespace {

// As many rows as make long inner products, in a block of at most some 8 MB.
Index residual_block_rows(const Design& design) {
  return std::min(design.n(), std::clamp<Index>((1 << 20) / design.width() / 8 * 8, 8, 256));
}

// The sum over blocks of what add(sum, Aᵀ, stored, Zᵀ, (WZ)ᵀ, next rows) adds to `sum`. A sparse
// design has its rows in `stored`, and none in Aᵀ.
template <class Add>
Matrix sum_over_blocks(const Design& design, Block combinations, Index sum_rows, Index columns,
                       const Threads& threads, Add add) {
  const Index count = combinations.rows, height = residual_block_rows(design);
  const Index terms = combinations.columns, k = design.k();
  const Parts parts(design, height, 2 * sum_rows * columns,
                    16 * count * (design.entries_a_row() - k + 1));
  std::vector<Matrix> sums(parts.count);
  parallel_for(threads, parts.count, [&](Index part) {
    sums[part] = Matrix(sum_rows, columns, Precision::kTwice);
    const Matrix weights(1, height, Precision::kPlain);
    const Index end = std::min(design.n(), (part + 1) * parts.rows);
    Matrix a;
    SparseBlock stored;
    for (Index start = part * parts.rows; start < end; start += height) {
      const Index rows = std::min(height, end - start);
      Lookahead ahead = design.lookahead(start + height, height);
      ahead.spread_over(2 * count * terms * rows / kLanes);  // This product, and `add`.
      const Matrix z(count, rows, Precision::kTwice);
      if (design.sparse) {
        stored.read(design, start, start + rows);
        std::copy(stored.weights.begin(), stored.weights.end(), weights.hi);
        add_combinations(z, combinations, stored, k);
      } else {
        if (a.columns != rows) a = Matrix(design.width(), rows, Precision::kPlain);
        design.read(start, a.transposed(), weights);
        copy(z.some_rows(count - k, k), a.some_rows(terms, k));
        add_product(z, combinations, a.some_rows(0, terms), ahead);
      }
      const Matrix weighted = copy_of(z, Precision::kTwice);
      for (Index o = 0; design.weighted() && o < count; ++o) {
        for (Index i = 0; i < rows; i += kLanes) {
          weighted.set_lanes(o, i, z.get_lanes(o, i) * load(&weights(0, i)));
        }
      }
      add(sums[part], a, stored, z, weighted, ahead);
    }
  });
  for (Index part = 1; part < parts.count; ++part) add_multiple(sums[0], {1}, sums[part]);
  return std::move(sums[0]);
}

}  // namespace

Matrix residual_gram(const Design& design, Block combinations, const Threads& threads) {
  const Index features = combinations.rows - design.k();
  const auto add = [&](Block sum, Block, const SparseBlock&, Block z, Block weighted, Lookahead) {
    for (Index l = 0; l < z.rows; ++l) {
      for (Index i = 0; i < std::min(l, features); ++i)
        sum.add(i, l, dot(weighted.row(l), z.row(i)));
      sum.add(features, l, dot(weighted.row(l), z.row(l)));
    }
  };
  Matrix gram =
      sum_over_blocks(design, combinations, features + 1, combinations.rows, threads, add);
  for (Index i = 0; i < features; ++i) {
    for (Index l = 0; l <= i; ++l) gram.set(i, l, gram.get(l == i ? features : l, i));
  }
  return gram;
}

Matrix residual_gradient(const Design& design, Block combinations, const Threads& threads) {
  const Index terms = 1 + design.p();
  const auto add = [&](Block sum, Block a, const SparseBlock& stored, Block z, Block weighted,
                       Lookahead ahead) {
    if (design.sparse) add_products(sum, weighted, stored, terms);
    for (Index j = 0; !design.sparse && j < terms; ++j) {
      for (Index o = 0; o < z.rows; ++o) sum.add(o, j, dot(weighted.row(o), a.row(j), ahead));
    }
    for (Index o = 0; o < z.rows; ++o) sum.add(o, terms, dot(weighted.row(o), z.row(o)));
  };
  return sum_over_blocks(design, combinations, design.k(), terms + 1, threads, add);
}

double residual_noise(const Design& design) {
  const double blocks = double(design.n()) / residual_block_rows(design);
  return (16 + std::sqrt(blocks) / 4) * kRoundoff * kRoundoff;
}

}  // namespace linreg
