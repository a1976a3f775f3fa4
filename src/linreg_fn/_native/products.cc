#include "products.h"

#include <iterator>

#include "residuals.h"

namespace linreg {

GramProducts::GramProducts(Matrix gram, double gram_noise, const Design* design)
    : gram_(std::move(gram)), design_(design) {
  noise = gram_noise;
}

void GramProducts::row(Index j, Block out) const { copy(out, gram_.row(j)); }

void GramProducts::diagonal(Block out) const { copy(out, gram_.row(gram_.rows - 1)); }

std::vector<double> GramProducts::squares(Block combinations, const Threads& threads) const {
  const Block of_terms = gram_.part(0, 0, combinations.columns, combinations.columns);
  const Matrix times_gram = product(combinations, of_terms, gram_.precision(), threads);
  std::vector<double> result(combinations.rows);
  for (Index i = 0; i < combinations.rows; ++i) {
    result[i] = std::max(dot(combinations.row(i), times_gram.row(i)).hi, 0.0);
  }
  return result;
}

std::unique_ptr<Products> GramProducts::of_residuals(const Relations& relations,
                                                     const std::vector<double>& ridge,
                                                     const Threads& threads) const {
  if (!design_) return nullptr;
  const Index count = relations.rest.size(), terms = gram_.rows - 1;
  const Matrix combinations(count, terms, Precision::kTwice);
  for (Index i = 0; i < count; ++i) {
    if (relations.rest[i] < terms) combinations(i, relations.rest[i]) = 1;
    for (Index l = 0; l < relations.k.rows; ++l) {
      combinations.set(i, relations.basis[l], -relations.k.get(l, i));
    }
  }
  Matrix sums = residual_gram(*design_, combinations, threads);
  const Index features = sums.rows - 1;
  const Matrix penalised(1, terms, Precision::kTwice);
  for (Index i = 0; i < count; ++i) {
    for (Index j = 0; j < terms; ++j) penalised.set(0, j, combinations.get(i, j) * ridge[j]);
    for (Index l = 0; l < features; ++l) sums.add(l, i, dot(penalised, combinations.row(l)));
    sums.add(features, i, dot(penalised, combinations.row(i)));
  }
  return std::make_unique<GramProducts>(std::move(sums), noise, nullptr);
}

RowProducts::RowProducts(Matrix rows, std::vector<double> weights)
    : rows_(std::move(rows)),
      diagonal_(1, rows_.columns, Precision::kTwice),
      weights_(std::move(weights)) {
  // `add_product` adds up to 128 low words in plain precision.
  const double n = rows_.rows, run = std::min(n, 128.0);
  noise = (run * run + 8 * n) * kRoundoff * kRoundoff;
  for (Index i = 0; i < rows_.rows; ++i) {
    for (Index j = 0; j < rows_.columns; j += kLanes) {
      const Words<Vector> entry = rows_.get_lanes(i, j);
      const Words<Vector> square = product(product(entry, broadcast(weights_[i])), entry);
      diagonal_.set_lanes(0, j, diagonal_.get_lanes(0, j) + square);
    }
  }
}

Matrix RowProducts::balanced(Index terms) const {
  Matrix result(rows_.rows, terms, Precision::kTwice);
  for (Index i = 0; i < rows_.rows; ++i) {
    const double by = unit(i);
    for (Index j = 0; j < terms; ++j) result.set(i, j, rows_.get(i, j) * by);
  }
  return result;
}

void RowProducts::row(Index j, Block out) const {
  const Matrix weighted(1, rows_.rows, Precision::kTwice);
  for (Index i = 0; i < rows_.rows; ++i) weighted.set(0, i, rows_.get(i, j) * weights_[i]);
  copy(out, product(weighted, rows_, Precision::kTwice));
}

void RowProducts::diagonal(Block out) const { copy(out, diagonal_); }

std::vector<double> RowProducts::squares(Block combinations, const Threads& threads) const {
  const Matrix values = product_transposed(combinations, rows_, Precision::kPlain, threads);
  std::vector<double> result(values.rows);
  for (Index o = 0; o < values.rows; ++o) {
    for (Index i = 0; i < rows_.rows; ++i) result[o] += weights_[i] * values(o, i) * values(o, i);
  }
  return result;
}

std::unique_ptr<Products> RowProducts::of_residuals(const Relations& relations,
                                                    const std::vector<double>& ridge,
                                                    const Threads& threads) const {
  // A ridge is the weight of one more row, which is 1 in its column.
  std::vector<double> weights = weights_;
  std::copy_if(ridge.begin(), ridge.end(), std::back_inserter(weights),
               [](double r) { return r > 0; });
  const auto with_ridge_rows = [&](const std::vector<Index>& columns, Precision precision) {
    Matrix result(weights.size(), columns.size(), precision);
    copy(result.some_rows(0, rows_.rows), gather_columns(rows_, columns));
    for (Index j = 0, i = rows_.rows; j < Index(ridge.size()); ++j) {
      if (!(ridge[j] > 0)) continue;
      for (Index b = 0; b < result.columns; ++b) result(i, b) = columns[b] == j;
      ++i;
    }
    return result;
  };
  Matrix residuals = with_ridge_rows(relations.rest, Precision::kTwice);
  add_product(residuals, with_ridge_rows(relations.basis, rows_.precision()), relations.k, -1,
              threads);
  return std::make_unique<RowProducts>(std::move(residuals), std::move(weights));
}

}  // namespace linreg
