#include "design.h"

#include <climits>
#include <limits>
#include <numeric>

#include "sparse.h"

namespace linreg {
namespace {

template <class T>
void read_as(const Block& to, const Table& from) {
  const T* const data = reinterpret_cast<const T*>(from.data);
  double* const out = to.hi;
  const Index rows = to.rows, columns = to.columns, step = to.row_step;
  const Index row_step = from.row_step, column_step = from.column_step;
  if (columns == 1) {
    for (Index i = 0; i < rows; ++i) out[i * step] = data[i * row_step];
  } else if (column_step == 1) {
    // A store across two cache lines costs several others, so the first entries go apart.
    const Index head = std::min<Index>(columns, -std::uintptr_t(out) / sizeof(double) % kLanes);
    const Index whole = head + (columns - head) / kLanes * kLanes;
    for (Index i = 0; i < rows; ++i) {
      const T* row = data + i * row_step;
      if (head) store_first(out + i * step, load_first(row, head), head);
      for (Index j = head; j < whole; j += kLanes) store(out + i * step + j, load(row + j));
      if (const Index rest = columns - whole) {
        store_first(out + i * step + whole, load_first(row + whole, rest), rest);
      }
    }
  } else if (row_step == 1) {
    for (Index j = 0; j < columns; j += kLanes) {
      const Index width = std::min<Index>(kLanes, columns - j);
      Index i = 0;
      const auto tile = [&](Index height, Index breadth) LINREG_INLINE_LAMBDA {
        Vector lanes[kLanes];
        LINREG_UNROLL for (int l = 0; l < kLanes; ++l) {
          lanes[l] = l < breadth ? load_first(data + i + (j + l) * column_step, height) : Vector{};
        }
        transpose(lanes);
        LINREG_UNROLL for (int l = 0; l < kLanes; ++l) {
          if (l < height) store_first(out + (i + l) * step + j, lanes[l], breadth);
        }
      };
      for (; width == kLanes && i + kLanes <= rows; i += kLanes) tile(kLanes, kLanes);
      for (; i < rows; i += kLanes) tile(std::min<Index>(kLanes, rows - i), width);
    }
  } else {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) out[i * step + j] = data[i * row_step + j * column_step];
    }
  }
}

std::vector<Index> all_of(Index count) {
  std::vector<Index> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

}  // namespace

Table::Table(const Array& array) : data(array.data), type(array.type) {
  if (!array.present) return;
  const int shift = type == Type::kFloat32 ? 2 : 3;
  rows = array.shape[0];
  columns = array.shape[1];
  row_step = array.strides[0] >> shift;
  column_step = array.strides[1] >> shift;
}

Table::Table(const Block& block)
    : data(reinterpret_cast<const char*>(block.hi)),
      rows(block.rows),
      columns(block.columns),
      row_step(block.row_step),
      column_step(block.column_step) {}

Table Table::part(Index i, Index j, Index height, Index width) const {
  Table result = *this;
  if (data) result.data += (i * row_step + j * column_step) * size_of(type);
  result.rows = height;
  result.columns = width;
  return result;
}

Table Table::transposed() const {
  Table result = *this;
  std::swap(result.rows, result.columns);
  std::swap(result.row_step, result.column_step);
  return result;
}

Table Table::every(Index stride) const {
  Table result = *this;
  result.rows = (rows + stride - 1) / stride;
  result.row_step *= stride;
  return result;
}

double least_weight(const Table& weights) {
  return weights.type == Type::kFloat32 ? std::numeric_limits<float>::min()
                                        : std::numeric_limits<double>::min();
}

void read_table(Block to, Table from) {
  if (to.column_step != 1) return read_table(to.transposed(), from.transposed());
  from.type == Type::kFloat32 ? read_as<float>(to, from) : read_as<double>(to, from);
}

Design::Design(Table x, Table y, Table weights, std::vector<Index> features)
    : x(x), y(y), weights(weights), features(std::move(features)), exponents(width()) {}

Design::Design(Table x, Table y, Table weights) : Design(x, y, weights, all_of(x.columns)) {}

Design Design::of_sparse(const Array* rows, const Array* index, Index p,
                         std::vector<Index> features, Index start, Index count) {
  const Table y(rows[kY]);
  Table shape;
  shape.rows = count, shape.columns = p;
  Design design(shape, y.part(start, 0, count, y.columns),
                Table(rows[kWeights]).part(start, 0, count, 1), std::move(features));
  Sparse& x = design.sparse.emplace(
      Sparse{Table(rows[kX]), index[0], index[1], index[2], 0, std::vector<std::int32_t>(p)});
  for (Array* bound : {&x.starts, &x.ends}) bound->data += start * bound->strides[0];
  for (Index i = 0; i < count; ++i) {
    const Index first = x.starts.at<std::int32_t>(i), end = x.ends.at<std::int32_t>(i);
    require(0 <= first && first <= end && end <= x.values.rows, "a sparse row is out of range");
    x.count += end - first;
  }
  for (Index j = 0; j < design.p(); ++j) x.places[design.features[j]] = 1 + j;
  return design;
}

void Census::count_row(double weight, double copies) {
  if (!(weight > 0)) return;
  require(copies >= 1 && copies < 0x1p63, "a live row must stand for at least one");
  count += static_cast<std::uint64_t>(copies);
  if (weight == copies) return;
  weighted = true;
  rounded |= copies > 1;
  log_weight_sum = log_weight_sum + two_product(copies, std::log(weight / copies));
}

DecaySums Census::decay_sums() const {
  if (decayed) return decay;
  const DoubleWord n = two_sum(double(count >> 32 << 32), double(count & UINT32_MAX));
  return {n, n};
}

double Census::effective_rows() const {
  // In double words, equal factors give exactly the number of rows.
  return decayed ? std::min<double>((decay.first * (decay.first / decay.second)).hi, count) : count;
}

Census operator+(const Census& a, const Census& b) {
  Census both{a.count + b.count,        a.log_weight_sum + b.log_weight_sum,
              a.weighted || b.weighted, a.rounded || b.rounded,
              a.decayed || b.decayed,   {}};
  if (!both.decayed) return both;
  DecaySums newer = a.decay_sums(), older = b.decay_sums();
  if (a.count == 0 || (b.count > 0 && newer.exponent < older.exponent)) std::swap(newer, older);
  const int shift = older.exponent - newer.exponent;
  both.decay = {newer.first + scaled(older.first, 2 * shift),
                newer.second + scaled(older.second, 4 * shift), newer.exponent};
  return both;
}

Census counted(const Table& weights, const Table& counts) {
  require(weights.data, "counts come with weights");
  Census census;
  for (Index i = 0; i < counts.rows; ++i) {
    if (weights(i) >= least_weight(weights)) census.count_row(weights(i), counts(i));
  }
  return census;
}

WeightSummary Design::summarise_weights() const {
  WeightSummary summary;
  if (!weighted()) {
    summary.count = n();
    return summary;
  }
  // A logarithm for each row would cost more than the row. So exponents are added, and mantissas,
  // which are below 2, are multiplied until their product could overflow.
  constexpr Index kRun = 512;
  const Vector one = broadcast(1), least = broadcast(least_weight(weights));
  Integers live_rows{}, exponent{}, bad{}, not_one{};
  double log_mantissas = 0, run[kRun];
  for (Index start = 0; start < n(); start += kRun) {
    const Index count = std::min(kRun, n() - start);
    read_table({run, nullptr, 1, count, 0}, weights.part(start, 0, count, 1).transposed());
    Vector mantissas = one;
    for (Index i = 0; i < count; i += kLanes) {
      const Vector w = load_first(run + i, std::min<Index>(kLanes, count - i));
      bad |= ~Integers((w >= 0) & (w < INFINITY));
      live_rows -= Integers(w >= least);
      not_one |= Integers((w >= least) & (w != one));
      const Integers bits = Integers(select(w >= least, w, one));
      exponent += (bits >> 52) - 1023;
      mantissas *= Vector((bits & ((Index{1} << 52) - 1)) | Integers(one));
    }
    for (int l = 1; l < kLanes; ++l) mantissas[0] *= mantissas[l];
    log_mantissas += std::log2(mantissas[0]);
  }
  for (int l = 0; l < kLanes; ++l) {
    summary.count += live_rows[l];
    summary.weighted |= not_one[l] != 0;
    summary.valid &= !bad[l];
    log_mantissas += exponent[l];
  }
  summary.log_weight_sum = {log_mantissas * std::log(2.0)};
  return summary;
}

std::vector<Index> Design::live_rows() const {
  std::vector<Index> live;
  for (Index i = 0; i < n(); ++i) {
    if (!weighted() || weights(i) >= least_weight(weights)) live.push_back(i);
  }
  return live;
}

void Design::read(Index start, Block rows, Block row_weights, Index left) const {
  const Index count = rows.rows, right = left + rows.columns, last = std::min(p(), right - 1);
  for (Index i = 0; sparse && i < count; ++i) {
    for (Index j = 0; j < rows.columns; ++j) rows(i, j) = 0;
    for_stored(start + i, [&](Index j, double value) {
      if (left <= j && j < right) rows(i, j - left) = value;
    });
  }
  // Feature j is column 1 + j. They are read in runs of adjacent ones.
  for (Index first = std::max<Index>(0, left - 1), end = 0; !sparse && first < last; first = end) {
    end = p() == x.columns ? last : first + 1;
    while (end < last && features[end] == features[end - 1] + 1) ++end;
    read_table(rows.part(0, 1 + first - left, count, end - first),
               x.part(start, features[first], count, end - first));
  }
  if (const Index first = std::max(left, 1 + p()); first < right) {
    read_table(rows.part(0, first - left, count, right - first),
               y.part(start, first - 1 - p(), count, right - first));
  }
  for (Index i = 0; left == 0 && i < count; ++i) rows(i, 0) = 1;
  if (weighted()) {
    read_table(row_weights.part(0, 0, 1, count), weights.part(start, 0, count, 1).transposed());
    const double least = least_weight(weights);
    if (rows.column_step == 1) {
      for (Index i = 0; i < count; ++i) {  // Without a branch, which a random mask would defeat.
        const auto live = broadcast(row_weights(0, i)) >= least;
        for (Index j = 0; j < rows.columns; j += kLanes) {
          store(&rows(i, j), select(live, load(&rows(i, j)), Vector{}));
        }
      }
    } else {
      for (Index j = 0; j < rows.columns; ++j) {
        for (Index i = 0; i < count; i += kLanes) {
          const auto live = load(&row_weights(0, i)) >= least;
          store(&rows(i, j), select(live, load(&rows(i, j)), Vector{}));
        }
      }
    }
  }
  for (Index j = 0; j < rows.columns; ++j) {
    const int exponent = exponents[left + j];
    for (Index i = 0; exponent && i < count; ++i) rows(i, j) = scaled(rows(i, j), -exponent);
  }
}

Lookahead Design::lookahead(Index start, Index count) const {
  if (sparse || start >= n() || p() == 0 || 2 * p() < x.columns) return {};
  Table next = x.part(start, 0, std::min(count, n() - start), x.columns);
  if (next.column_step != 1) next = next.transposed();
  if (next.column_step != 1) return {};
  const Index length = next.columns * size_of(x.type), stride = next.row_step * size_of(x.type);
  if (stride == length) return {next.data, 1, next.rows * length, 0};
  return {next.data, next.rows, length, stride};
}

Design::Range Design::bring_into_range(Block squares) {
  std::vector<Index> suspects;
  for (Index j = 0; j < width(); ++j) {
    if (!(squares(0, j) > 1 / kSafeRange && squares(0, j) < kSafeRange)) suspects.push_back(j);
  }
  if (suspects.empty()) return Range::kKept;

  // The largest exponent of √weight·|entry| in each, worked out so that nothing overflows.
  std::vector<int> largest(width(), INT_MIN);
  bool finite = true;
  const auto look = [&](Index j, double entry, double weight) {
    finite &= std::isfinite(entry);
    if (entry == 0 || !finite) return;
    largest[j] = std::max(largest[j], std::ilogb(entry) + std::ilogb(weight) / 2);
  };
  std::vector<bool> suspect(width());
  for (Index j : suspects) suspect[j] = true;
  SparseBlock stored;
  constexpr Index kBlockRows = 16;
  const Matrix block(kBlockRows, width(), Precision::kPlain);
  const Matrix row_weights(1, kBlockRows, Precision::kPlain);
  for (Index start = 0; finite && start < n(); start += kBlockRows) {
    const Block rows = block.some_rows(0, std::min(kBlockRows, n() - start));
    if (sparse) {
      stored.read(*this, start, start + rows.rows);
      for (const auto [entry, j, i] : stored.entries) {
        if (suspect[j]) look(j, entry, stored.weights[i]);
      }
      continue;
    }
    read(start, rows, row_weights);
    for (Index i = 0; i < rows.rows; ++i) {
      for (Index j : suspects) look(j, rows(i, j), weighted() ? row_weights(0, i) : 1);
    }
  }
  if (!finite) return Range::kNotFinite;
  Range range = Range::kKept;
  for (Index j : suspects) {
    if (largest[j] == INT_MIN) continue;
    exponents[j] += largest[j];
    range = Range::kChanged;
  }
  return range;
}

Parts::Parts(const Design& design, Index block_rows, Index sum_entries, Index products) {
  // A part is worth a thread from some 30 µs on, and its sum takes a 64th of the room of its rows.
  constexpr Index kLeastProducts = 1 << 20, kMostParts = 64;
  const Index by_work = design.n() * products / kLeastProducts;
  count = 1;
  rows = design.n();
  if (by_work < 2) return;
  const Index by_memory = std::max<Index>(2, design.entries() / (64 * sum_entries));
  const Index wanted = std::min({by_work, by_memory, kMostParts}) / 2 * 2;
  rows = round_up((design.n() + wanted - 1) / wanted, block_rows);
  count = (design.n() + rows - 1) / rows;
}

}  // namespace linreg
