// Python's `Scores`, evaluated a block of rows at a time.
#pragma once

#include <utility>

#include "design.h"

namespace linreg::inference {

// The number of arrays in LINREG_SCORES.
constexpr int kScoresFields = 16;
constexpr Index kScoreRows = 128;

// A right factor whose products skip its zeros, which are half of a triangular one.
class Banded {
 public:
  Banded() = default;
  explicit Banded(Matrix matrix);

  const Block& matrix() const { return matrix_; }
  void multiply(Block to, Block left) const;  // to = left·matrix.

 private:
  Matrix matrix_;
  std::vector<std::pair<Index, Index>> nonzero_;  // The first row and the end, for each panel.
};

// A row is read as a = [x̃·scale, 1], for the centred features x̃. The scales are powers of two that
// bring the columns near 1, so that their sums stay in range. The basis ends in its constant too.
struct Scores {
  Table x, y, weights, counts, projected;
  Index n, p, k, q;
  bool intercept;
  double given_weight;
  Matrix x_mean, x_correction, scale, y_mean, y_correction, unit;  // One row each. Masked: scale 0.
  Matrix coef, probe;      // They take a row to its fitted values, and to basis·probe.
  Banded whitener, bread;  // They take a row to the basis, and that to the terms.

  explicit Scores(const Array* given);
};

// As Python's. The gradient is that of a, and not yet whitened.
struct Checksums {
  Index live = 0;
  double copies = 0, share = 0, squared_share = 0, log_weight = 0, top_leverage = 0;
  DoubleWord leverage;  // What it lacks of the rank measures the factor, so it is not rounded.
  Matrix squares, gradient;

  explicit Checksums(const Scores& scores);
  void merge(const Checksums& other);
  void write(const Scores& scores, const Array* results) const;
};

// The rows from `start` to `end` of an order. A dead one is zeros.
class ScoreBlock {
 public:
  // With no `order`, it is that of the data.
  ScoreBlock(const Scores& scores, const std::int32_t* order);

  Index start = 0, end = 0;
  double share[kScoreRows], counts[kScoreRows], leverage[kScoreRows];

  Index size() const { return end - start; }
  Block x() const { return x_.some_rows(0, size()); }
  Block y() const { return y_.some_rows(0, size()); }
  Block design() const { return scores_.projected.data ? projected_.some_rows(0, size()) : x(); }
  Block weighted() const { return weighted_.some_rows(0, size()); }  // share·residual

  // Centres the next rows, up to `limit`.
  void read(Index from, Index limit);
  // The same, and then y becomes the residuals.
  void evaluate(Index from, Index limit);
  // From the rows' basis; or without one, the stand-in that Python's `Block` describes.
  void find_leverages(Block basis = {});
  void add_to(Checksums& total) const;
  // All of that, with the stand-in, for the rows after these.
  void count_next(Index limit, Checksums& total);

 private:
  Index row(Index i) const { return order_ ? order_[start + i] : start + i; }
  void read_centred(Block to, const Table& from, Block mean, Block correction, Block scale) const;

  const Scores& scores_;
  const std::int32_t* order_;
  Matrix x_, y_, projected_, weighted_, probed_;
  double weights_[kScoreRows];
};

// How many parts so many products are cut in. It depends on the shapes alone, so that the threads
// change no bit, and the parts' sums take a 64th of the room of the rows.
Index count_parts(const Scores& scores, Index products, Index sum_entries);

}  // namespace linreg::inference
