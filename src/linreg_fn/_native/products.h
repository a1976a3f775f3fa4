// The weighted inner products of the columns of A, which are all that a factor reads. A tall
// problem has them in its Gram matrix. A wide one works out the few rows of it that are asked for.
#pragma once

#include <memory>

#include "design.h"

namespace linreg {

// The columns `rest`, as combinations of the columns `basis`: A[:, rest] ≈ A[:, basis]·k.
struct Relations {
  std::vector<Index> basis, rest;
  Matrix k;
};

class RowProducts;

class Products {
 public:
  virtual ~Products() = default;

  // Entry (i, j) is off by at most noise·‖aᵢ‖‖aⱼ‖.
  double noise = 0;

  // Both write one row. Only a term has a row j.
  virtual void row(Index j, Block out) const = 0;
  virtual void diagonal(Block out) const = 0;

  // These products, if they hold the rows.
  virtual const RowProducts* with_rows() const { return nullptr; }

  // Each row v of `combinations`, of the terms, gives ‖Av‖².
  virtual std::vector<double> squares(Block combinations, const Threads& threads) const = 0;

  // The products of the columns A[:, rest] − A[:, basis]·k, summed anew from the rows, with those
  // of the ridge. `rest` ends with all the outputs. Their noise is relative to those small columns.
  // Null if the rows are gone.
  virtual std::unique_ptr<Products> of_residuals(const Relations& relations,
                                                 const std::vector<double>& ridge,
                                                 const Threads& threads) const = 0;
};

// Its matrix is laid out as that of a `Gram`.
class GramProducts : public Products {
 public:
  GramProducts(Matrix gram, double noise, const Design* design);
  const Block& gram() const { return gram_; }

  void row(Index j, Block out) const override;
  void diagonal(Block out) const override;
  std::vector<double> squares(Block combinations, const Threads& threads) const override;
  std::unique_ptr<Products> of_residuals(const Relations&, const std::vector<double>& ridge,
                                         const Threads&) const override;

 private:
  Matrix gram_;
  const Design* design_;
};

// It holds the live rows, and makes each product when it is asked for.
class RowProducts : public Products {
 public:
  RowProducts(Matrix rows, std::vector<double> weights);
  const RowProducts* with_rows() const override { return this; }
  const Block& rows() const { return rows_; }
  const std::vector<double>& weights() const { return weights_; }

  // The columns of the terms, with each row times `unit` of it, a power of two near √weight. That
  // is exact, and they compare as the weighted rows do.
  Matrix balanced(Index terms) const;
  double unit(Index i) const { return scaled(1.0, std::ilogb(weights_[i]) / 2); }

  void row(Index j, Block out) const override;
  void diagonal(Block out) const override;
  std::vector<double> squares(Block combinations, const Threads& threads) const override;
  std::unique_ptr<Products> of_residuals(const Relations&, const std::vector<double>& ridge,
                                         const Threads&) const override;

 private:
  Matrix rows_, diagonal_;
  std::vector<double> weights_;
};

}  // namespace linreg
