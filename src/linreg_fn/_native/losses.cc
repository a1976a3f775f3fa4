#include "losses.h"

#include "design.h"

namespace linreg {
namespace {

// A part is worth a thread, and a block stays in the first cache.
constexpr Index kProductPartEntries = 1 << 17, kProductBlockRows = 64, kProductBlockColumns = 48;

// Writes the rows from `start` to `end`.
template <class T>
void centre_and_multiply(const Call& call, Index start, Index end) {
  const Table x(call.arguments[0]), origin(call.arguments[1]), coef(call.arguments[2]);
  const Index k = coef.columns;
  const Matrix block(kProductBlockColumns, kProductBlockRows, Precision::kPlain);
  const Matrix sums(k, kProductBlockRows, Precision::kPlain);
  T* const out = reinterpret_cast<T*>(call.results[0].data);
  for (; start < end; start += kProductBlockRows) {
    const Index rows = std::min(kProductBlockRows, end - start);
    checkpoint(rows * (1 + x.columns) * (1 + k));
    for (Index o = 0; o < k; ++o) std::fill_n(&sums(o, 0), kProductBlockRows, 0.0);
    for (Index left = 0; left < x.columns; left += kProductBlockColumns) {
      const Index width = std::min(kProductBlockColumns, x.columns - left);
      read_table(block.part(0, 0, width, rows).transposed(), x.part(start, left, rows, width));
      for (Index j = 0; j < width; ++j) {
        for (Index o = 0; o < k; ++o) {
          const Vector mean = broadcast(origin(left + j)), factor = broadcast(coef(left + j, o));
          double *const from = &block(j, 0), *const to = &sums(o, 0);
          for (Index i = 0; i < rows; i += kLanes) {
            const Vector centred = load(from + i) - mean;
            const Vector finite = select(centred - centred == Vector{}, centred, Vector{});
            store(to + i, multiply_add(finite, factor, load(to + i)));
          }
        }
      }
    }
    for (Index o = 0; o < k; ++o) std::copy_n(&sums(o, 0), rows, out + o * x.rows + start);
  }
}

}  // namespace

void centred_product(const Call& call) {
  const Array& x = call.arguments[0];
  const Index n = x.shape[0];
  const Index parts =
      std::clamp<Index>(n * x.shape[1] / kProductPartEntries, 1, std::max<Index>(n / 64, 1));
  const auto run =
      x.type == Type::kFloat32 ? centre_and_multiply<float> : centre_and_multiply<double>;
  parallel_for(call.threads, parts,
               [&](Index part) { run(call, n * part / parts, n * (part + 1) / parts); });
}

}  // namespace linreg
