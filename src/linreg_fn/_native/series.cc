#include "series.h"

#include "design.h"

namespace linreg {
namespace {

// A part is worth a thread, and a block is read with the m rows before it.
constexpr Index kSeriesPartEntries = 1 << 17, kSeriesBlockRows = 256;

// Writes the rows from `start` to `end`. The two rows of `sizes` get Σ|z| and max |z|.
template <class T>
void filter_part(const Call& call, Block origin, Block steps, Index start, Index end, Block sizes) {
  const Table z(call.arguments[0]);
  const Index c = z.columns, m = steps.columns;
  const Matrix block(std::min(m + kSeriesBlockRows, z.rows), c, Precision::kPlain);
  T* const out = reinterpret_cast<T*>(call.results[0].data);
  for (; start < end; start += kSeriesBlockRows) {
    const Index first = std::max<Index>(start - m, 0),
                last = std::min(start + kSeriesBlockRows, end);
    checkpoint((last - first) * c * (m + 1));
    read_table(block.some_rows(0, last - first), z.part(first, 0, last - first, c));
    for (Index j = 0; j < c; j += kLanes) {
      const Index width = std::min<Index>(kLanes, c - j), step = block.row_step;
      Vector total = load(&sizes(0, j)), largest = load(&sizes(1, j));
      for (Index t = start; t < last; ++t) {
        const Index order = std::min(t, m);
        const double *const at = &block(t - first, j), *const factors = &steps(order, 0);
        const Vector now = load(at), size = magnitude(now);
        Vector value = now - load(&origin(0, j));
        for (Index lag = 1; lag <= order; ++lag) {
          value += factors[lag - 1] * (now - load(at - lag * step));
        }
        T* const to = out + t * c + j;
        if (width == kLanes) {
          for (Index l = 0; l < kLanes; ++l) to[l] = value[l];
        } else {
          for (Index l = 0; l < kLanes; ++l) {
            if (l < width) to[l] = value[l];
          }
        }
        total += size;
        largest = select(size > largest, size, largest);
      }
      store(&sizes(0, j), total);
      store(&sizes(1, j), largest);
    }
  }
}

}  // namespace

void filter_series(const Call& call) {
  const Table z(call.arguments[0]), given(call.arguments[2]);
  const Index n = z.rows, c = z.columns;
  require(given.rows == given.columns + 1, "there are steps for each order from 0 to m");
  if (c == 0) return;
  const Matrix origin(1, c, Precision::kPlain), steps(given.rows, given.columns, Precision::kPlain);
  read_table(origin, Table(call.arguments[1]).transposed());
  if (given.columns > 0) read_table(steps, given);
  const Index parts = std::clamp<Index>(n * c / kSeriesPartEntries, 1, std::max<Index>(n / 64, 1));
  const Matrix sizes(2 * parts, c, Precision::kPlain);
  const auto filter = z.type == Type::kFloat32 ? filter_part<float> : filter_part<double>;
  parallel_for(call.threads, parts, [&](Index part) {
    filter(call, origin, steps, n * part / parts, n * (part + 1) / parts, sizes.from(2 * part, 0));
  });
  for (Index j = 0; j < c; ++j) {
    double total = 0, largest = 0;
    for (Index part = 0; part < parts; ++part) {
      total += sizes(2 * part, j);
      largest = std::max(largest, sizes(2 * part + 1, j));
    }
    call.results[1].put(std::sqrt(total) * std::sqrt(largest), j);
  }
}

}  // namespace linreg
