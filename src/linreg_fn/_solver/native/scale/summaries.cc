// The kernels that take or give the arrays of a `Summary`.
#include <limits>

#include "scale/kernels.h"
#include "scale/lanes.h"

namespace linreg::scale {
namespace {

// The arrays of LINREG_SUMS.
enum SumsField { kWords, kExponents, kCount, kLogs, kCutoff, kSumsFields };

// Up to this many columns, one lane is quicker than a solver that pivots.
constexpr Index kNarrow = 16;

// A summary does not say which engine summed it, so its noise is that of the worse: short blocks
// here, or in float32 the portable engine's double words.
double summary_noise(Type type) {
  return type == Type::kFloat32 ? 8 * 0x1p-46 : 3100 * kRoundoff * kRoundoff;
}

template <class T>
void read_words(const Array& words, Sums& sums) {
  Guarded* entries = sums.words.data();
  Vector poison{};  // Zero, unless a word is not finite.
  for (Index i = 0; i < sums.width; ++i) {
    for (Index j = i & -kLanes; j < sums.width; j += kLanes) {
      const Index count = std::min<Index>(kLanes, sums.width - j);
      const auto word = [&](Index w) {
        if (words.strides[2] == sizeof(T)) return load_first(&words.at<T>(w, i, j), count);
        Vector lanes{};
        for (Index l = 0; l < count; ++l) lanes[l] = words.at<T>(w, i, j + l);
        return lanes;
      };
      *entries = {word(0), word(1), word(2)};
      poison += 0 * (entries->hi + entries->lo + entries->guard);
      ++entries;
    }
  }
  sums.valid = sum_lanes(poison) == 0;
}

Sums read_sums(const Array* arrays) {
  const Index width = arrays[kExponents].shape[0];
  require(width > 0, "sums have a column of ones");
  Sums sums(width, width - 1);
  const Type type = arrays[kWords].type;
  (type == Type::kFloat32 ? read_words<float> : read_words<double>)(arrays[kWords], sums);
  if (!sums.valid) std::fill(sums.words.begin(), sums.words.end(), Guarded{});
  if (type == Type::kFloat32) {  // The guard word reaches into the double word.
    sums.normalise();
    sums.normalise();
  }
  for (Index j = 0; j < width; ++j) {
    sums.exponents[j] =
        std::clamp(arrays[kExponents].at<std::int32_t>(j), kZeroExponent, -kZeroExponent);
  }
  sums.unscaled = false;
  const Table logs(arrays[kLogs]);
  sums.log_weight_sum = {logs(0), logs(1)};
  sums.count = std::uint64_t{arrays[kCount].at<std::uint32_t>(0)} << 32 |
               arrays[kCount].at<std::uint32_t>(1);
  sums.noise = summary_noise(type);
  return sums;
}

double read_cutoff(const Array* arrays) { return Table(arrays[kCutoff])(0); }

// Takes the nearest T out of a double word.
template <class T>
T take_word(DoubleWord& rest) {
  const T word = rest.hi;
  rest = two_sum(rest.hi - word, rest.lo);
  return word;
}

template <class T>
void write_as(const Sums& sums, double cutoff, const Array* arrays) {
  const Index width = sums.width, plane = width * width;
  T* const out = reinterpret_cast<T*>(arrays[kWords].data);
  for (Index i = 0; i < width; ++i) {
    const Guarded* row = &sums.words[sums.slot(i, i)] - i / kLanes;
    for (Index j = i; j < width; ++j) {
      const Guarded& entries = row[j / kLanes];
      const Index l = j % kLanes;
      T words[3] = {T(entries.hi[l]), T(entries.lo[l]), T(entries.guard[l])};
      if constexpr (std::is_same_v<T, float>) {
        DoubleWord rest{entries.hi[l], entries.lo[l]};
        for (T& word : words) word = take_word<T>(rest);
      }
      for (Index w = 0; w < 3; ++w) {
        out[w * plane + i * width + j] = out[w * plane + j * width + i] = words[w];
      }
    }
    arrays[kExponents].at<std::int32_t>(i) = sums.exponents[i];
  }
  if (!sums.valid) std::fill_n(out, 3 * plane, std::numeric_limits<T>::quiet_NaN());
  arrays[kCount].at<std::uint32_t>(0) = sums.count >> 32;
  arrays[kCount].at<std::uint32_t>(1) = static_cast<std::uint32_t>(sums.count);
  DoubleWord logs = sums.log_weight_sum;
  for (Index w = 0; w < 2; ++w) arrays[kLogs].at<T>(w) = take_word<T>(logs);
  arrays[kCutoff].at<T>() = cutoff;
}

void write_sums(Sums& sums, double cutoff, const Array* arrays) {
  std::vector<int> natural(sums.width);
  for (Index j = 0; j < sums.width; ++j) natural[j] = sums.natural_exponent(j);
  sums.rescale(natural);
  (arrays[kWords].type == Type::kFloat32 ? write_as<float> : write_as<double>)(sums, cutoff,
                                                                               arrays);
}

}  // namespace

void sum_rows(const Call& call) {
  const Rows rows{Table(call.arguments[0]), Table(call.arguments[1]), Table(call.arguments[2])};
  const Index n = rows.x.rows, width = rows.width();
  require(call.results[kExponents].shape[0] == width, "sums have the columns [1, x, y]");
  const Parts parts(Design(rows.x, rows.y, rows.weights), kBlockRows, 4 * width * width,
                    (width + 32) * width);
  std::vector<Sums> sums(parts.count, Sums(width, width - 1));
  parallel_for(call.threads, parts.count, [&](Index part) {
    const Index start = part * parts.rows;
    sums[part].add_rows(rows.some(start, std::min(parts.rows, n - start)));
  });
  for (Index part = 1; part < parts.count; ++part) sums[0].add(sums[part]);
  write_sums(sums[0], 0, call.results);
}

void add_sums(const Call& call) {
  const Array *a = call.arguments, *b = a + kSumsFields;
  Sums sums = read_sums(a);
  sums.add(read_sums(b));
  write_sums(sums, std::max(read_cutoff(a), read_cutoff(b)), call.results);
}

void discount_sums(const Call& call) {
  Sums sums = read_sums(call.arguments);
  const double factor = Table(call.arguments[kSumsFields])(0);
  sums.valid &= factor >= 0 && factor <= 1;
  if (sums.valid) sums.discount(Decay::of_factor(factor));
  write_sums(sums, read_cutoff(call.arguments), call.results);
}

void solve_sums(const Call& call) {
  const Array &ridge = call.arguments[kSumsFields], &mask = call.arguments[kSumsFields + 1];
  const Request request(ridge, mask, call.options[0], 0, call.results);
  Sums sums = read_sums(call.arguments);
  require(sums.width == 1 + request.p + request.problem.k, "sums have the columns [1, x, y]");
  sums.keep_in_range();
  const double cutoff = read_cutoff(call.arguments);
  if (cutoff == 0 && sums.width <= kNarrow && Lanes::suits(request) &&
      Lanes::suits(request, sums)) {
    Lanes lanes(request);
    const Index member = 0;
    lanes.solve(&sums, 1, &member, call.results);
    if (lanes.is_sure(0)) return;
  }
  solve_one(request, sums, cutoff, call.results, call.threads);
}

}  // namespace linreg::scale
