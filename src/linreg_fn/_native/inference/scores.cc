#include "inference/scores.h"

#include "inference/kernels.h"
#include "numerics/tiles.h"

namespace linreg::inference {
namespace {

enum ScoresField {
  kProjected = kRowsFields,
  kXMean,
  kXCorrection,
  kYMean,
  kYCorrection,
  kSlopes,
  kUnit,
  kGivenWeight,
  kWhitening,
  kProbe,
  kBread,
};
static_assert(kBread + 1 == kScoresFields);

// A vector, as a row of `width` entries.
Matrix as_row(const Array& from, Index width) {
  Matrix row(1, width, Precision::kPlain);
  const Table values(from);
  for (Index j = 0; j < values.rows; ++j) row(0, j) = values(j);
  return row;
}

void clear(Block a) { std::fill_n(a.hi, a.rows * a.row_step, 0.0); }

// to = the rows `order` of `from`. They lie far apart, so each is asked for some rows ahead.
template <class T>
void gather(Block to, const Table& from, const std::int32_t* order) {
  constexpr Index kAhead = 8, kPerLine = kCacheLine / sizeof(T);
  const T* const data = reinterpret_cast<const T*>(from.data);
  const Index width = from.columns, down = from.row_step, across = from.column_step;
  if (across != 1) {
    for (Index j = 0; j < width; ++j) {
      for (Index i = 0; i < to.rows; ++i) to(i, j) = data[order[i] * down + j * across];
    }
    return;
  }
  for (Index i = -kAhead; i < to.rows; ++i) {
    for (Index j = 0; i + kAhead < to.rows && j < width + kPerLine - 1; j += kPerLine) {
      __builtin_prefetch(data + order[i + kAhead] * down + std::min(j, width - 1));
    }
    for (Index j = 0; i >= 0 && j < width; j += kLanes) {
      store(&to(i, j), load_first(data + order[i] * down + j, std::min<Index>(kLanes, width - j)));
    }
  }
}

}  // namespace

Banded::Banded(Matrix matrix) : matrix_(std::move(matrix)) {
  for (Index left = 0; left < matrix_.columns; left += kTileColumns) {
    Index first = matrix_.rows, end = 0;
    for (Index i = 0; i < matrix_.rows; ++i) {
      for (Index j = left; j < std::min(matrix_.columns, left + kTileColumns); ++j) {
        if (matrix_(i, j) != 0) first = std::min(first, i), end = i + 1;
      }
    }
    nonzero_.emplace_back(std::min(first, end), end);
  }
}

void Banded::multiply(Block to, Block left) const {
  clear(to);
  for (Index j = 0; j < to.columns; j += kTileColumns) {
    const auto [first, end] = nonzero_[j / kTileColumns];
    const Index width = std::min(kTileColumns, to.columns - j);
    add_product(to.part(0, j, to.rows, width), left.part(0, first, to.rows, end - first),
                matrix_.part(first, j, end - first, width));
  }
}

Scores::Scores(const Array* given)
    : x(given[kX]),
      y(given[kY]),
      weights(given[kWeights]),
      counts(given[kCounts]),
      projected(given[kProjected]),
      n(x.rows),
      p(x.columns),
      k(y.columns),
      q(given[kBread].shape[0]),
      intercept(q > p),
      given_weight(Table(given[kGivenWeight])(0)),
      x_mean(as_row(given[kXMean], p + 1)),
      x_correction(as_row(given[kXCorrection], p + 1)),
      scale(1, p + 1, Precision::kPlain),
      y_mean(as_row(given[kYMean], k)),
      y_correction(as_row(given[kYCorrection], k)),
      unit(as_row(given[kUnit], k)),
      coef(p + 1, k, Precision::kPlain),
      probe(p + 1, 1, Precision::kPlain) {
  const Table f(given[kWhitening]), t(given[kBread]), slopes(given[kSlopes]), g(given[kProbe]);
  const Index m = f.rows;
  require(q == p + intercept && t.columns == m + intercept, "the bread must fit the whitener");
  Matrix to_basis(p + 1, m + 1, Precision::kPlain), to_terms(m + 1, q, Precision::kPlain);
  for (Index j = 0; j < p; ++j) {
    if (!given[kMask].at<char>(j)) continue;
    checkpoint(m + k);
    double largest = 0;
    for (Index l = 0; l < m; ++l) largest = std::max(largest, std::abs(f(l, j)));
    scale(0, j) = std::isnormal(largest) ? scaled(1.0, std::ilogb(largest)) : 1;
    for (Index o = 0; o < k; ++o) coef(j, o) = slopes(j, o) / scale(0, j);
    for (Index l = 0; l < m; ++l) {
      to_basis(j, l) = f(l, j) / scale(0, j);
      probe(j, 0) += to_basis(j, l) * g(l);
    }
  }
  to_basis(p, m) = intercept;
  for (Index j = 0; j < q; ++j) {
    checkpoint(m);
    for (Index l = 0; l < m; ++l) to_terms(l, j) = t(j, intercept + l);
    if (intercept) to_terms(m, j) = t(j, 0);
  }
  whitener = Banded(std::move(to_basis));
  bread = Banded(std::move(to_terms));
}

Checksums::Checksums(const Scores& scores)
    : squares(1, scores.k, Precision::kPlain),
      gradient(scores.k, scores.p + 1, Precision::kPlain) {}

void Checksums::merge(const Checksums& other) {
  live += other.live, copies += other.copies, share += other.share;
  squared_share += other.squared_share, log_weight += other.log_weight;
  leverage = leverage + other.leverage;
  top_leverage = std::max(top_leverage, other.top_leverage);
  add_multiple(squares, {1}, other.squares);
  add_multiple(gradient, {1}, other.gradient);
}

void Checksums::write(const Scores& scores, const Array* results) const {
  (results++)->at<std::int32_t>() = live;
  for (double sum :
       {copies, share, squared_share, log_weight, normalised(leverage).hi, top_leverage})
    (results++)->put(sum);
  const Matrix whitened = product(gradient, scores.whitener.matrix(), Precision::kPlain);
  for (Index o = 0; o < scores.k; ++o) {
    results[0].put(squares(0, o), o);
    for (Index l = 0; l + 1 < whitened.columns; ++l) results[1].put(whitened(o, l), l, o);
  }
}

ScoreBlock::ScoreBlock(const Scores& scores, const std::int32_t* order)
    : scores_(scores), order_(order) {
  const Index height = std::min(kScoreRows, scores.n);
  x_ = Matrix(height, scores.p + 1, Precision::kPlain);
  if (scores.projected.data) projected_ = Matrix(height, scores.p + 1, Precision::kPlain);
  y_ = Matrix(height, scores.k, Precision::kPlain);
  weighted_ = Matrix(height, scores.k, Precision::kPlain);
  probed_ = Matrix(height, 1, Precision::kPlain);
}

// Without a `mean` nothing is subtracted, and without a `scale` nothing is masked.
void ScoreBlock::read_centred(Block to, const Table& from, Block mean, Block correction,
                              Block scale) const {
  if (!order_) {
    read_table(to.part(0, 0, to.rows, from.columns), from.part(start, 0, to.rows, from.columns));
  } else if (from.columns > 0) {
    (from.type == Type::kFloat32 ? gather<float> : gather<double>)(to, from, order_ + start);
  }
  for (Index j = 0; j < to.columns; j += kLanes) {
    const Vector first = mean.hi ? load(mean.hi + j) : Vector{};
    const Vector second = mean.hi ? load(correction.hi + j) : Vector{};
    const Vector by = scale.hi ? load(scale.hi + j) : broadcast(1);
    double* at = to.hi + j;
    for (Index i = 0, rows = to.rows, step = to.row_step; i < rows; ++i, at += step) {
      const auto exists = (broadcast(weights_[i]) != 0) & (by != 0);
      store(at, select(exists, (load(at) - first - second) * by, Vector{}));
    }
  }
}

void ScoreBlock::read(Index from, Index limit) {
  const Scores& s = scores_;
  start = from, end = std::min(limit, from + kScoreRows);
  checkpoint(size() * (s.p + s.k + 16));
  for (Index i = 0; i < size(); ++i) {
    weights_[i] = s.weights.data ? s.weights(row(i)) : 1;
    counts[i] = s.counts.data ? std::max(s.counts(row(i)), 1.0) : 1;
  }
  for (Index i = 0; i < size(); ++i) share[i] = weights_[i] / s.given_weight;
  read_centred(x(), s.x, s.x_mean, s.x_correction, s.scale);
  read_centred(y(), s.y, s.y_mean, s.y_correction, {});
  if (s.projected.data) read_centred(design(), s.projected, {}, {}, s.scale);
  const Block a = design();
  for (Index i = 0; i < size(); ++i) a(i, s.p) = 1;
}

void ScoreBlock::evaluate(Index from, Index limit) {
  read(from, limit);
  add_product(y(), x(), scores_.coef, -1);
  for (Index o = 0; o < scores_.k; ++o) {
    const double unit = scores_.unit(0, o);
    for (Index i = 0; i < size(); ++i) weighted_(i, o) = share[i] * (y_(i, o) /= unit);
  }
}

void ScoreBlock::find_leverages(Block basis) {
  const double constant = basis.hi ? 0 : scores_.intercept;
  if (!basis.hi) {
    basis = probed_.some_rows(0, size());
    clear(basis);
    add_product(basis, design(), scores_.probe);
  }
  for (Index i = 0; i < size(); ++i) {
    Vector squares{};
    for (Index l = 0; l < basis.columns; l += kLanes) {
      squares = multiply_add(load(&basis(i, l)), load(&basis(i, l)), squares);
    }
    leverage[i] = share[i] / counts[i] * (constant + sum_lanes(squares));
  }
}

void ScoreBlock::add_to(Checksums& total) const {
  Index live = 0;
  double copies = 0, shares = 0, squared_shares = 0, logs = 0, top = total.top_leverage;
  DoubleWord leverages;
  for (Index i = 0; i < size(); ++i) {
    const double weight = weights_[i];
    live += weight > 0, copies += weight > 0 ? counts[i] : 0;
    shares += share[i], squared_shares += share[i] * (share[i] / counts[i]);
    accumulate(leverages, {counts[i] * leverage[i]});
    top = std::max(top, leverage[i]);
  }
  for (Index i = 0; scores_.weights.data && i < size(); ++i) {
    if (weights_[i] != 0) logs += counts[i] * std::log(weights_[i] / counts[i]);
  }
  total.live += live, total.copies += copies, total.share += shares, total.top_leverage = top;
  total.squared_share += squared_shares, total.log_weight += logs;
  total.leverage = total.leverage + leverages;
  for (Index o = 0; o < scores_.k; ++o) {
    double squares = 0;
    for (Index i = 0; i < size(); ++i) squares += weighted_(i, o) * y_(i, o);
    total.squares(0, o) += squares;
  }
  add_product(total.gradient, weighted().transposed(), design());
}

void ScoreBlock::count_next(Index limit, Checksums& total) {
  evaluate(end, limit);
  find_leverages();
  add_to(total);
}

Index count_parts(const Scores& scores, Index products, Index sum_entries) {
  constexpr Index kLeastProducts = 1 << 20, kMostParts = 64;
  const Index by_memory = scores.n * (scores.p + scores.k) / (64 * std::max<Index>(sum_entries, 1));
  const Index most =
      std::min({products / kLeastProducts, std::max<Index>(2, by_memory), kMostParts});
  return std::max<Index>(1, most / 2 * 2);
}

void mean_offsets(const Call& call) {
  const Scores scores(call.arguments);
  const Index n = scores.n, width = scores.p + scores.k;
  const Index parts = count_parts(scores, 16 * n * width, width);
  const Matrix of_x(parts, scores.p + 1, Precision::kPlain),
      of_y(parts, scores.k, Precision::kPlain);
  parallel_for(call.threads, parts, [&](Index part) {
    ScoreBlock block(scores, nullptr);
    const Index end = n * (part + 1) / parts;
    for (Index start = n * part / parts; start < end; start = block.end) {
      block.read(start, end);
      const Block share{block.share, nullptr, 1, block.size(), 0};
      add_product(of_x.row(part), share, block.x());
      add_product(of_y.row(part), share, block.y());
    }
  });
  for (Index part = 1; part < parts; ++part) {
    add_multiple(of_x.row(0), {1}, of_x.row(part));
    add_multiple(of_y.row(0), {1}, of_y.row(part));
  }
  for (Index j = 0; j < scores.p; ++j) {
    call.results[0].put(scores.scale(0, j) ? of_x(0, j) / scores.scale(0, j) : 0, j);
  }
  for (Index o = 0; o < scores.k; ++o) call.results[1].put(of_y(0, o), o);
}

}  // namespace linreg::inference
