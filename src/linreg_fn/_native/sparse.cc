#include "sparse.h"

#include <numeric>

namespace linreg {
namespace {

// Sums of products, for one row of G. Each takes up to kRun terms before it joins the total.
struct PlainSum {
  static constexpr Index kRun = 128;
  double sum = 0;

  void add(DoubleWord a, double b) { sum = multiply_add(a.hi, b, sum); }
  DoubleWord value() const { return {sum}; }
};

// The low word's sums are exact too, so m terms lose only m³ cubed roundoffs.
struct GuardedSum {
  static constexpr Index kRun = 1 << 17;
  double hi = 0, lo = 0, guard = 0;

  void add(DoubleWord a, double b) {
    const DoubleWord term = product(a, b), high = two_sum(hi, term.hi);
    const DoubleWord lost = two_sum(high.lo, term.lo), low = two_sum(lo, lost.hi);
    hi = high.hi, lo = low.hi, guard += low.lo + lost.lo;
  }
  DoubleWord value() const { return two_sum(hi, lo) + DoubleWord{guard}; }
};

// The places of a block's entries, column by column.
struct ByColumn {
  std::vector<std::uint32_t> places, starts;

  void sort(const SparseBlock& block, Index width) {
    starts.assign(width + 2, 0);
    for (const SparseBlock::Entry& entry : block.entries) ++starts[entry.column + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    places.resize(block.entries.size());
    for (std::uint32_t at = 0; at < places.size(); ++at) {
      places[starts[block.entries[at].column + 1]++] = at;
    }
  }
};

// Row j of G is the sum of the rows that have an entry in column j, each times that entry and its
// weight (Gustavson, 1978). So it stays in the first cache, where a sum row by row would scatter
// its products over all of G.
template <class Sum>
void sum_by_columns(const Block& sums, const Design& design, Index start, Index end, Index share,
                    Index shares) {
  constexpr Index kAhead = 8;  // The rows that are asked for before their turn.
  const Index width = sums.columns, full_rows = sums.rows - 1;
  SparseBlock block;
  ByColumn columns;
  std::vector<Sum> run(width);
  for (; start < end; start += block.rows()) {
    block.read(design, start, end, sparse_block_entries(design));
    columns.sort(block, width);
    const SparseBlock::Entry* const entries = block.entries.data();
    const Index size = block.entries.size();
    for (Index j = share; j < width; j += shares) {
      const bool full = j < full_rows;
      for (Index at = columns.starts[j], last = columns.starts[j + 1]; at < last;) {
        Index work = 0;
        for (const Index stop = std::min(last, at + Sum::kRun); at < stop; ++at) {
          const Index ahead = columns.places[std::min(at + kAhead, size - 1)];
          for (Index e : {0, 4, 8}) __builtin_prefetch(entries + std::min(ahead + e, size));
          const Index first = columns.places[at], i = entries[first].row;
          const Index right = full ? block.starts[i + 1] : first + 1;
          const DoubleWord left = two_product(block.weights[i], entries[first].value);
          for (Index e = first; e < right; ++e) run[entries[e].column].add(left, entries[e].value);
          work += right - first;
        }
        const Block total = sums.row(std::min(j, full_rows));
        const Index right = full ? width : j + 1;
        if constexpr (std::is_same_v<Sum, PlainSum>) {
          for (Index l = j; l < right; ++l) total.hi[l] += run[l].sum;
        } else {
          for (Index l = j; l < right; ++l) total.add(0, l, run[l].value());
        }
        std::fill(run.begin() + j, run.begin() + right, Sum{});
        checkpoint(work + right - j);
      }
    }
  }
}

}  // namespace

void SparseBlock::read(const Design& design, Index start, Index end, Index most) {
  const auto& exponents = design.exponents;
  const double least = least_weight(design.weights);
  const Index terms = 1 + design.p();
  entries.clear(), weights.clear(), starts.assign(1, 0);
  end = std::min(end, start + most);
  for (Index i = start; i < end && starts.back() < most; ++i) {
    const auto append = [&](Index j, double value) {
      Entry& entry = entries.emplace_back();
      entry.value = scaled(value, -exponents[j]), entry.column = j, entry.row = i - start;
    };
    weights.push_back(design.weighted() ? design.weights(i) : 1);
    if (weights.back() >= least) {
      append(0, 1);
      design.for_stored(i, append);
      for (Index o = 0; o < design.k(); ++o) append(terms + o, design.y(i, o));
    }
    starts.push_back(entries.size());
  }
  checkpoint(entries.size() + rows());
}

void add_combinations(Block z, Block combinations, const SparseBlock& a, Index k) {
  // The rounding of a low word grows as the square of the run's length, so runs are short.
  constexpr Index kRun = 16;
  for (Index l = 0; l < z.rows; ++l) {
    checkpoint(a.entries.size());
    const Block row = combinations.row(l);
    for (Index i = 0; i < a.rows(); ++i) {
      if (a.starts[i] == a.starts[i + 1]) continue;
      const Index outputs = a.starts[i + 1] - k, o = l - (z.rows - k);
      DoubleWord sum{o >= 0 ? a.entries[outputs + o].value : 0};
      for (Index e = a.starts[i]; e < outputs; sum = normalised(sum)) {
        for (const Index stop = std::min(outputs, e + kRun); e < stop; ++e) {
          accumulate(sum, product(row.get(0, a.entries[e].column), a.entries[e].value));
        }
      }
      z.add(l, i, sum);
    }
  }
}

void add_products(Block sum, Block z, const SparseBlock& a, Index terms) {
  std::vector<DoubleWord> run(terms);
  for (Index o = 0; o < z.rows; ++o) {
    checkpoint(a.entries.size() + terms);
    for (const auto [value, j, i] : a.entries) {
      if (j < terms) run[j] = run[j] + product(z.get(o, i), value);
    }
    for (Index j = 0; j < terms; ++j) sum.add(o, j, std::exchange(run[j], {}));
  }
}

void sum_sparse_part(const Block& sums, const Design& design, Index start, Index end, Index share,
                     Index shares) {
  const auto sum = sums.lo ? sum_by_columns<GuardedSum> : sum_by_columns<PlainSum>;
  sum(sums, design, start, end, share, shares);
}

// The rounding within a run, then that of each addition to a total.
double sparse_noise(const Design& design, const Parts& parts, Precision precision) {
  const double blocks = double(design.entries()) / sparse_block_entries(design) + 1 + parts.count;
  return precision == Precision::kPlain
             ? (PlainSum::kRun + parts.rows / PlainSum::kRun + blocks + 2) * kRoundoff
             : (16 + 4 * (parts.rows / GuardedSum::kRun + blocks)) * kRoundoff * kRoundoff;
}

// Each block passes over all of G, which should cost less than its products do.
Index sparse_block_entries(const Design& design) {
  return std::clamp<Index>((1 + design.p()) * design.width() / 8, 1 << 18, 1 << 24);
}

}  // namespace linreg
