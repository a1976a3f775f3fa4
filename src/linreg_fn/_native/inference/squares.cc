// Σ ψψᵀ over single rows, or over the totals of clusters or windows.
//
// A score ψ is linear in share·residual·a. So a total is summed in the coordinates of a, at O(p) a
// row, and only then whitened and breaded. That can magnify its rounding by the condition number,
// as it does that of each row, so the sums are in double words and add none.
#include <numeric>

#include "inference/kernels.h"
#include "inference/scores.h"
#include "numerics/tiles.h"

namespace linreg::inference {
namespace {

// What a part of the rows adds up to: the upper triangle of each output's Σ ψψᵀ, one below another.
struct Squares {
  Matrix products;
  Checksums total;

  explicit Squares(const Scores& scores)
      : products(scores.k * scores.q, scores.q, Precision::kPlain), total(scores) {}

  void add(Index output, Block psi) const {
    const Index q = psi.columns;
    for (Index j = 0; j < q; j += kTileColumns) {
      const Index end = std::min(q, j + kTileColumns);
      add_product(products.part(output * q, j, end, end - j),
                  psi.part(0, 0, psi.rows, end).transposed(), psi.part(0, j, psi.rows, end - j));
    }
  }
};

// Has `sum(part, squares)` fill each part, and writes their sum.
template <class Sum>
void sum_parts(const Call& call, const Scores& scores, Index parts, Sum sum) {
  std::vector<Squares> each;
  for (Index part = 0; part < parts; ++part) each.emplace_back(scores);
  parallel_for(call.threads, parts, [&](Index part) { sum(part, each[part]); });
  for (Index part = 1; part < parts; ++part) {
    add_multiple(each[0].products, {1}, each[part].products);
    each[0].total.merge(each[part].total);
  }
  for (Index i = 0; i < scores.q; ++i) {
    checkpoint(scores.q * scores.k);
    for (Index j = 0; j < scores.q; ++j) {
      for (Index o = 0; o < scores.k; ++o) {
        const double entry = each[0].products(o * scores.q + std::min(i, j), std::max(i, j));
        call.results[0].put(entry, i, j, o);
      }
    }
  }
  each[0].total.write(scores, call.results + 1);
}

Matrix like(const Banded& factor, Index height) {
  return Matrix(height, factor.matrix().columns, Precision::kPlain);
}

// total += sign·Σ share·residual·a, over a block's rows from `first` to `end` of the order. It has
// a row for each output. A sign of −1 takes away just what +1 has added.
LINREG_INLINE void add_rows(const Block total, const ScoreBlock& block, Index first, Index end,
                            double sign) {
  const Block a = block.design(), weighted = block.weighted();
  first -= block.start, end -= block.start;
  for (Index o = 0; o < total.rows; ++o) {
    for (Index j = 0; j < total.columns; j += kLanes) {
      Words<Vector> sum = total.get_lanes(o, j);
      for (Index i = first; i < end; ++i) accumulate(sum, {sign * weighted(i, o) * load(&a(i, j))});
      total.set_lanes(o, j, sum);
    }
  }
}

// Keeps such totals, and squares them a block at a time.
class Totals {
 public:
  Totals(const Scores& scores, const Squares& squares, Index most)
      : scores_(scores),
        squares_(squares),
        height_(std::clamp<Index>(most, 1, kScoreRows)),
        kept_(scores.k * height_, scores.p + 1, Precision::kPlain),
        basis_(like(scores.whitener, height_)),
        psi_(like(scores.bread, height_)) {}

  void keep(const Block total, double factor = 1) {
    for (Index o = 0; o < total.rows; ++o) {
      for (Index j = 0; j < total.columns; j += kLanes) {
        const Words<Vector> sum = total.get_lanes(o, j);
        store(&kept_(o * height_ + count_, j), factor * (sum.hi + sum.lo));
      }
    }
    if (++count_ == height_) square();
  }

  void square() {
    const Block basis = basis_.some_rows(0, count_), psi = psi_.some_rows(0, count_);
    for (Index o = 0; o < scores_.k; ++o) {
      scores_.whitener.multiply(basis, kept_.some_rows(o * height_, count_));
      scores_.bread.multiply(psi, basis);
      squares_.add(o, psi);
    }
    count_ = 0;
  }

 private:
  const Scores& scores_;
  const Squares& squares_;
  Index height_, count_ = 0;
  Matrix kept_, basis_, psi_;
};

// Window w holds the rows of `order` from first(w) to last(w). Neither end ever moves back.
struct Windows {
  const std::int32_t* order;
  Array firsts, lasts;
  Table weights;
  Index count;

  Index first(Index w) const { return firsts.at<std::int32_t>(w); }
  Index last(Index w) const { return w < 0 ? 0 : lasts.at<std::int32_t>(w); }
};

// One block of rows moves with the end at which they enter, and another with that where they leave.
// Each row up to `limit` enters once in all the parts, and is counted in the checksums then.
void slide(const Scores& scores, const Windows& windows, Index from, Index to, Index limit,
           Squares& squares) {
  ScoreBlock ahead(scores, windows.order), behind(scores, windows.order);
  Totals totals(scores, squares, to - from);
  const Matrix running(scores.k, scores.p + 1, Precision::kTwice);
  Index entered = ahead.end = windows.last(from - 1);
  const auto advance = [&] { ahead.count_next(limit, squares.total); };
  const auto revisit = [&](Index first, Index end, double sign) {
    for (; first < end; first = std::min(end, behind.end)) {
      if (first < behind.start || first >= behind.end) behind.evaluate(first, scores.n);
      add_rows(running, behind, first, std::min(end, behind.end), sign);
    }
  };
  for (Index w = from, left = 0; w < to; ++w) {
    const Index first = windows.first(w), last = windows.last(w);
    if (w == from || first >= entered) {
      for (double* words : {running.hi, running.lo})
        std::fill_n(words, running.offset(scores.k, 0), 0);
      revisit(first, entered, 1);
    } else {
      revisit(left, first, -1);
    }
    left = first;
    for (entered = std::max(entered, first); entered < last; entered = std::min(last, ahead.end)) {
      while (entered >= ahead.end) advance();
      add_rows(running, ahead, entered, std::min(last, ahead.end), 1);
    }
    if (first < last)
      totals.keep(running, windows.weights.data ? std::sqrt(windows.weights(w)) : 1);
    checkpoint(scores.k * (scores.p + 16));
  }
  totals.square();
  while (ahead.end < limit) advance();
}

// The work of a row and of a total, in products. Reading an entry takes as long as some 16.
Index row_work(const Scores& scores) { return 16 * (scores.p + scores.k); }
Index total_work(const Scores& scores) { return 2 * scores.k * scores.q * scores.q; }

// The parts have about equal work.
void square_totals(const Call& call, const Scores& scores, const Windows& windows) {
  const Index of_row = row_work(scores), of_window = total_work(scores);
  const Index work = scores.n * of_row + std::min(windows.count, scores.n) * of_window;
  const Index parts = count_parts(scores, work, of_window / 2);
  std::vector<Index> edges{0};
  for (Index w = 0, done = 0; w < windows.count; ++w) {
    while (Index(edges.size()) < parts && done >= work / parts * Index(edges.size())) {
      edges.push_back(w);
    }
    done += (windows.last(w) - windows.last(w - 1)) * of_row;
    done += (windows.first(w) < windows.last(w)) * of_window;
  }
  edges.resize(parts + 1, windows.count);
  sum_parts(call, scores, parts, [&](Index part, Squares& squares) {
    const Index limit = part + 1 < parts ? windows.last(edges[part + 1] - 1) : scores.n;
    slide(scores, windows, edges[part], edges[part + 1], limit, squares);
  });
}

// Each part of the rows has a total for every cluster, so the rows are read in their own order.
template <class Cluster>
void square_few(const Call& call, const Scores& scores, Index size, Cluster cluster) {
  const Index n = scores.n, k = scores.k, width = scores.p + 1;
  const Index parts = count_parts(scores, n * row_work(scores), 2 * size * k * (width + kLanes));
  std::vector<Matrix> sums(parts);
  std::vector<Checksums> checks;
  for (Index part = 0; part < parts; ++part) checks.emplace_back(scores);
  parallel_for(call.threads, parts, [&](Index part) {
    sums[part] = Matrix((size + 1) * k, width, Precision::kTwice);
    ScoreBlock block(scores, nullptr);
    const Index end = n * (part + 1) / parts;
    for (block.end = n * part / parts; block.end < end;) {
      block.count_next(end, checks[part]);
      for (Index i = block.start; i < block.end; ++i) {
        add_rows(sums[part].some_rows(cluster(i) * k, k), block, i, i + 1, 1);
      }
    }
  });
  sum_parts(call, scores, parts, [&](Index part, Squares& squares) {
    const Index first = size * part / parts, count = size * (part + 1) / parts - first;
    const auto own = [&](const Matrix& all) { return all.some_rows(first * k, count * k); };
    for (Index other = 1; other < parts; ++other) add_multiple(own(sums[0]), {1}, own(sums[other]));
    Totals totals(scores, squares, count);
    for (Index c = 0; c < count; ++c) totals.keep(own(sums[0]).some_rows(c * k, k));
    totals.square();
    squares.total.merge(checks[part]);
  });
}

Array as_array(std::int32_t* entries) {
  Array array{true, Type::kInt32, reinterpret_cast<char*>(entries)};
  array.strides[0] = sizeof *entries;
  return array;
}

}  // namespace

void square_rows(const Call& call) {
  const Scores scores(call.arguments);
  const Index n = scores.n, power = call.options[0], entries = scores.k * scores.q * scores.q;
  const Index work = row_work(scores) + total_work(scores);
  const Index parts = count_parts(scores, n * work, entries);
  sum_parts(call, scores, parts, [&](Index part, Squares& squares) {
    const Index height = std::min(n, kScoreRows), end = n * (part + 1) / parts;
    const Matrix bases = like(scores.whitener, height), breads = like(scores.bread, height);
    const Matrix psis = like(scores.bread, height);
    ScoreBlock block(scores, nullptr);
    for (Index start = n * part / parts; start < end; start = block.end) {
      block.evaluate(start, end);
      const Index rows = block.size();
      const Block basis = bases.some_rows(0, rows), breaded = breads.some_rows(0, rows);
      scores.whitener.multiply(basis, block.design());
      scores.bread.multiply(breaded, basis);
      block.find_leverages(power ? basis : Block{});
      block.add_to(squares.total);
      double divisor[kScoreRows];
      for (Index i = 0; i < rows; ++i) {
        const double slack = power && block.leverage[i] < 1 ? 1 - block.leverage[i] : 1;
        divisor[i] = std::sqrt(block.counts[i] * slack * (power > 1 ? slack : 1));
      }
      const Block psi = psis.some_rows(0, rows), weighted = block.weighted();
      for (Index o = 0; o < scores.k; ++o) {
        for (Index i = 0; i < rows; ++i) {
          const double by = weighted(i, o) / divisor[i];
          for (Index j = 0; j < psi.columns; j += kLanes)
            store(&psi(i, j), by * load(&breaded(i, j)));
        }
        squares.add(o, psi);
      }
    }
  });
}

void square_clusters(const Call& call) {
  const Scores scores(call.arguments);
  const Array& codes = call.arguments[kScoresFields];
  const Index size = call.options[0];
  require(size >= 0 && size <= scores.n + 1, "there cannot be more clusters than rows");
  const auto cluster = [&](Index i) {
    return std::min<Index>(std::uint32_t(codes.at<std::int32_t>(i)), size);
  };
  // Two sets of totals, in two words each, then take at most a 32nd of the room of the rows.
  if (128 * size * scores.k <= scores.n) return square_few(call, scores, size, cluster);

  // Sorted by counting, each cluster is a window. The rows that are in none come last.
  std::vector<std::int32_t> edges(size + 3), order;
  bool sorted = true;
  for (Index i = 0, before = 0; i < scores.n; before = cluster(i++)) {
    checkpoint(4);
    ++edges[cluster(i) + 2];
    sorted &= before <= cluster(i);
  }
  std::partial_sum(edges.begin(), edges.end(), edges.begin());
  // Entry c + 1 is where cluster c starts. Placing its rows moves that to where it ends.
  if (!sorted) order.resize(scores.n);
  for (Index i = 0; i < Index(order.size()); ++i) {
    checkpoint(4);
    order[edges[cluster(i) + 1]++] = i;
  }
  std::int32_t* const starts = edges.data() + sorted;
  square_totals(
      call, scores,
      {sorted ? nullptr : order.data(), as_array(starts), as_array(starts + 1), {}, size});
}

void square_windows(const Call& call) {
  const Scores scores(call.arguments);
  const Array* given = call.arguments + kScoresFields;
  std::vector<std::int32_t> order(given[0].present ? scores.n : 0);
  for (Index i = 0; i < Index(order.size()); ++i) {
    order[i] = given[0].at<std::int32_t>(i);
    require(0 <= order[i] && order[i] < scores.n, "an order must name rows");
  }
  const Windows windows{order.empty() ? nullptr : order.data(), given[1], given[2], Table(given[3]),
                        given[1].shape[0]};
  for (Index w = 0, first = 0; w < windows.count; first = windows.first(w++)) {
    require(first <= windows.first(w) && windows.first(w) <= windows.last(w) &&
                windows.last(w - 1) <= windows.last(w) && windows.last(w) <= scores.n,
            "windows must move forward, within the rows");
  }
  square_totals(call, scores, windows);
}

}  // namespace linreg::inference
