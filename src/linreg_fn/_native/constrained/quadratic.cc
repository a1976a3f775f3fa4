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

Quadratic::Quadratic(bool of_rows, Index length, Type type, double cutoff, Values penalties)
    : wide(of_rows),
      p(penalties.size()),
      n(length),
      eps(type == Type::kFloat32 ? 0x1p-23 : 0x1p-52),
      resolution(std::max(eps, cutoff)),
      ridge(std::move(penalties)),
      columns_(p + 2, n, wide ? Precision::kPlain : Precision::kTwice),
      weights_(1, n, Precision::kPlain) {}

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
  centre(intercept);
}

Quadratic::Quadratic(Table x, Table y, Table weights, const Values& factor, Values penalties,
                     bool intercept)
    : Quadratic(true, x.rows, x.type, 0, std::move(penalties)) {
  std::fill_n(&columns_(0, 0), n, 1.0);
  read_table(columns_.some_rows(1, p), x.transposed());
  read_table(columns_.row(1 + p), y.transposed());
  read_table(weights_, weights.transposed());
  for (Index j = 0; j < p + 2; ++j) {
    for (Index i = 0; i < n; ++i) {
      columns_(j, i) = weights_(0, i) > 0 ? columns_(j, i) * factor[j] : 0;
    }
  }
  centre(intercept);
}

// Finds the means and the norms. A Gram matrix is centred for good.
void Quadratic::centre(bool intercept) {
  const Matrix ones = weighted(copy_of(columns_.row(0), Precision::kTwice), {});
  const DoubleWord total = entry(ones, -1);
  for (Index j = 0; j <= p; ++j) {
    const DoubleWord sum = entry(ones, j);
    mean_.push_back(intercept && total.hi > 0 ? sum / total : DoubleWord{});
    double raw = 0, centred = 0;
    if (wide) {
      for (Index i = 0; i < n; ++i) {
        const double left = columns_(1 + j, i) - mean_[j].hi * columns_(0, i);
        centred += weights_(0, i) * left * left;
      }
      raw = centred + mean_[j].hi * sum.hi;
    } else {
      raw = columns_(1 + j, 1 + j);
      add_multiple(columns_.row(1 + j), -mean_[j], ones);
      centred = std::max(columns_(1 + j, 1 + j), 0.0);
    }
    const double ridge_row = j < p ? ridge[j] : 0;
    spread.push_back(std::max(std::sqrt(centred + ridge_row), eps));
    norm.push_back(std::sqrt(raw + ridge_row));
  }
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

Matrix Quadratic::residual(const std::vector<DoubleWord>& coef) const {
  Matrix sum = copy_of(columns_.row(1 + p), Precision::kTwice);
  for (Index j = 0; j < p; ++j) {
    if (coef[j].hi != 0) add_multiple(sum, -coef[j], columns_.row(1 + j));
  }
  return weighted(std::move(sum), intercept(coef));
}

Matrix Quadratic::image(const Indices& features, const Values& step) const {
  Matrix sum(1, n, Precision::kTwice);
  DoubleWord mean;
  for (std::size_t i = 0; i < features.size(); ++i) {
    if (step[i] == 0) continue;
    add_multiple(sum, {step[i]}, columns_.row(1 + features[i]));
    mean = mean + mean_[features[i]] * step[i];
  }
  return weighted(std::move(sum), mean);
}

double Quadratic::rss(Block residual, const std::vector<DoubleWord>& coef) const {
  DoubleWord sum = entry(residual, p);
  for (Index j = 0; j < p; ++j) {
    if (coef[j].hi != 0) sum = sum - coef[j] * entry(residual, j);
  }
  return std::max(sum.hi, 0.0);
}

DoubleWord Quadratic::intercept(const std::vector<DoubleWord>& coef) const {
  DoubleWord sum = mean_[p];
  for (Index j = 0; j < p; ++j) {
    if (coef[j].hi != 0) sum = sum - coef[j] * mean_[j];
  }
  return sum;
}

double Quadratic::size(const Values& norms, const std::vector<DoubleWord>& coef) const {
  double sum = norms[p];
  for (Index j = 0; j < p; ++j) sum += norms[j] * std::abs(coef[j].hi);
  return sum;
}

// A wide problem centres each residual, not its columns, so their means add to the rounding.
Values Quadratic::noise(const std::vector<DoubleWord>& coef, const Indices& features) const {
  const double centred = eps * eps * size(spread, coef);
  const double raw = wide ? 4 * kRoundoff * kRoundoff * size(norm, coef) : 0;
  Values result;
  for (Index j : features) {
    result.push_back(kGradientNoise * std::max(centred * spread[j], raw * norm[j]));
  }
  return result;
}

Values Quadratic::centred_column(Index j) const {
  Values column;
  for (Index i = 0; i < n; ++i) {
    const DoubleWord left = DoubleWord{columns_(1 + j, i)} - mean_[j] * columns_(0, i);
    column.push_back(std::sqrt(weights_(0, i)) * left.hi);
  }
  return column;
}

}  // namespace linreg::constrained
