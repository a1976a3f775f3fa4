#include "constrained/quadratic.h"

namespace linreg::constrained {
namespace {

constexpr double kGradientNoise = 16;

Table word_of(const Array& words, Index word) {
  Array matrix = words;
  matrix.data += word * words.strides[0];
  std::copy_n(words.shape + 1, 3, matrix.shape);
  std::copy_n(words.strides + 1, 3, matrix.strides);
  return Table(matrix);
}

}  // namespace

Terms::Terms(const std::vector<DoubleWord>& all, const Indices& listed) {
  for (Index j : listed) {
    if (all[j].hi == 0) continue;
    features.push_back(j);
    coef.push_back(all[j]);
  }
}

Terms::Terms(const Indices& listed, const Values& step) {
  for (std::size_t i = 0; i < listed.size(); ++i) {
    if (step[i] == 0) continue;
    features.push_back(listed[i]);
    coef.push_back({step[i]});
  }
}

Quadratic::Quadratic(bool of_rows, Index length, Type type, double cutoff, Values penalties)
    : wide(of_rows),
      p(penalties.size()),
      n(length),
      eps(type == Type::kFloat32 ? 0x1p-23 : 0x1p-52),
      resolution(std::max(eps, cutoff)),
      ridge(std::move(penalties)),
      spread(p + 1),
      norm(p + 1),
      columns_(p + 2, n, wide ? Precision::kPlain : Precision::kTwice),
      weights_(1, n, Precision::kPlain),
      mean_(p + 1) {}

Quadratic::Quadratic(const Array& words, double cutoff, const Values& factor, Values penalties,
                     bool intercept)
    : Quadratic(false, factor.size(), words.type, cutoff, std::move(penalties)) {
  const Table hi = word_of(words, 0), lo = word_of(words, 1);
  for (Index j = 0; j < n; ++j) {
    for (Index i = 0; i < n; ++i) {
      // The words end in the diagonal, so y's row is read from its column.
      const Index row = std::min(i, j), column = std::max(i, j);
      const double a = factor[i], b = factor[j];
      columns_.set(j, i, {hi(row, column) * a * b, lo(row, column) * a * b});
    }
  }
  const Block ones = columns_.row(0);
  for (Index j = 0; j <= p; ++j) centre(j, ones, intercept ? entry(ones, -1) : DoubleWord{});
}

Quadratic::Quadratic(Table x, Table y, Table weights, const Values& factor, Values penalties,
                     bool intercept, const Threads& threads)
    : Quadratic(true, x.rows, x.type, 0, std::move(penalties)) {
  read_table(weights_, weights.transposed());
  for (Index i = 0; i < n; ++i) {
    roots_.push_back(std::sqrt(weights_(0, i)));
    columns_(0, i) = weights_(0, i) > 0 ? factor[0] : 0;
  }
  const Matrix ones = weighted(copy_of(columns_.row(0), Precision::kTwice), {});
  const DoubleWord total = intercept ? entry(ones, -1) : DoubleWord{};
  const auto read = [&](Index start, Table table) {
    read_table(columns_.some_rows(1 + start, table.columns), table.transposed());
    for (Index j = start; j < start + table.columns; ++j) {
      for (Index i = 0; i < n; i += kLanes) {
        double* const at = &columns_(1 + j, i);
        store(at, select(load(&weights_(0, i)) > 0, load(at) * factor[1 + j], Vector{}));
      }
      centre(j, ones, total);
    }
  };
  for_runs(threads, p, n,
           [&](Index start, Index count) { read(start, x.part(0, start, n, count)); });
  read(p, y);
}

// Finds the mean and the norms of column j, given the image of the ones and its `total`, which is
// zero for no intercept. A Gram matrix is centred for good.
void Quadratic::centre(Index j, Block ones, DoubleWord total) {
  const DoubleWord sum = total.hi > 0 ? entry(ones, j) : DoubleWord{};
  if (total.hi > 0) mean_[j] = sum / total;
  double raw = 0, centred = 0;
  if (wide) {
    const Values column = centred_column(j);
    centred = inner(column, column);
    raw = centred + mean_[j].hi * sum.hi;
  } else {
    raw = columns_(1 + j, 1 + j);
    add_multiple(columns_.row(1 + j), -mean_[j], ones);
    centred = std::max(columns_(1 + j, 1 + j), 0.0);
  }
  const double ridge_row = j < p ? ridge[j] : 0;
  spread[j] = std::max(std::sqrt(centred + ridge_row), eps);
  norm[j] = std::sqrt(raw + ridge_row);
}

// W·(sum − mean·ones). A Gram matrix has had both done to it.
Matrix Quadratic::weighted(Matrix sum, DoubleWord mean) const {
  if (!wide) return sum;
  add_multiple(sum, -mean, columns_.row(0));
  for (Index i = 0; i < n; i += kLanes) {
    sum.set_lanes(0, i, sum.get_lanes(0, i) * load(&weights_(0, i)));
  }
  return sum;
}

void Quadratic::add_terms(const Block sum, const Terms& terms, double sign) const {
  const Index count = terms.features.size();
  const Block columns = columns_;
  for (Index start = 0; start < count; start += kTogether) {
    checkpoint(n * kTogether);
    Several<Index> rows{};
    Several<DoubleWord> factors{};
    for (Index l = 0; l < std::min(kTogether, count - start); ++l) {
      rows[l] = 1 + terms.features[start + l];
      factors[l] = terms.coef[start + l] * sign;
    }
    if (!sum.lo) {
      Several<const double*> from;
      Several<double> rounded;
      for (Index l = 0; l < kTogether; ++l)
        from[l] = &columns(rows[l], 0), rounded[l] = factors[l].hi;
      add_to(sum.hi, rounded, from, n);
      continue;
    }
    for (Index i = 0; i < n; i += kLanes) {
      Words<Vector> total = sum.get_lanes(0, i);
      LINREG_UNROLL for (Index l = 0; l < kTogether; ++l) {
        accumulate(total, product(columns.get_lanes(rows[l], i), broadcast(factors[l])));
      }
      sum.set_lanes(0, i, normalised(total));
    }
  }
}

DoubleWord Quadratic::mean_of(const Terms& terms) const {
  DoubleWord sum;
  for (std::size_t i = 0; i < terms.features.size(); ++i) {
    sum = sum + terms.coef[i] * mean_[terms.features[i]];
  }
  return sum;
}

Matrix Quadratic::image(const Terms& terms) const {
  Matrix sum(1, n, Precision::kTwice);
  add_terms(sum, terms, 1);
  return weighted(std::move(sum), mean_of(terms));
}

Matrix Quadratic::residual(const Terms& terms, Precision precision) const {
  Matrix sum = copy_of(columns_.row(1 + p), precision);
  add_terms(sum, terms, -1);
  return weighted(std::move(sum), intercept(terms));
}

Several<Values> Quadratic::rough_curvatures(const Indices& features, Index count) const {
  const Index size = features.size(), start = size - count;
  checkpoint(n * size);
  Several<Matrix> images;
  Several<const double*> starts;
  Several<Values> result;
  for (Index l = 0; l < kTogether; ++l) {
    if (l < count) images[l] = image({{features[start + l]}, Values{1}});
    starts[l] = images[l < count ? l : 0].hi;
  }
  for (Index j : features) {
    const Several<double> sums = wide ? inner(&columns_(1 + j, 0), starts, n) : Several<double>{};
    for (Index l = 0; l < count; ++l) result[l].push_back(wide ? sums[l] : starts[l][1 + j]);
  }
  for (Index l = 0; l < count; ++l) result[l][start + l] += ridge[features[start + l]];
  return result;
}

double Quadratic::rss(Block residual, const Terms& terms) const {
  if (wide) {
    DoubleWord squares;
    for (Index i = 0; i < n; ++i) {
      const DoubleWord pull = residual.get(0, i), weight{weights_(0, i)};
      if (weight.hi > 0) squares = squares + pull * (pull / weight);
    }
    return squares.hi;
  }
  DoubleWord sum = entry(residual, p);
  for (std::size_t i = 0; i < terms.features.size(); ++i) {
    sum = sum - terms.coef[i] * entry(residual, terms.features[i]);
  }
  return std::max(sum.hi, 0.0);
}

double Quadratic::size(const Values& norms, const Terms& terms) const {
  return norms[p] + inner(gather(norms, terms.features), magnitudes(high_words(terms.coef)));
}

// A wide problem centres each residual, not its columns, so their means add to the rounding.
Values Quadratic::noise(const Terms& terms, const Indices& features) const {
  const double centred = eps * eps * size(spread, terms);
  const double raw = wide ? 4 * kRoundoff * kRoundoff * size(norm, terms) : 0;
  Values result = gather(spread, features);
  for (std::size_t at = 0; at < features.size(); ++at) {
    result[at] = kGradientNoise * std::max(centred * result[at], raw * norm[features[at]]);
  }
  return result;
}

// The ones are a power of two, so their products with the mean are exact.
Values Quadratic::centred_column(Index j) const {
  const double *const ones = &columns_(0, 0), *const x = &columns_(1 + j, 0);
  const DoubleWord mean = mean_[j];
  Values column = roots_;
  for (Index i = 0; i < n; ++i) column[i] *= (x[i] - mean.hi * ones[i]) - mean.lo * ones[i];
  return column;
}

Values Quadratic::rooted(Block image) const {
  Values result(n);
  for (Index i = 0; i < n; ++i) result[i] = roots_[i] > 0 ? image(0, i) / roots_[i] : 0;
  return result;
}

}  // namespace linreg::constrained
