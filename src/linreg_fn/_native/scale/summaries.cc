// The kernels that take or give the arrays of a `Summary`.
#include <limits>
#include <set>

#include "scale/kernels.h"
#include "scale/lanes.h"
#include "sparse.h"

namespace linreg::scale {
namespace {

// The arrays of LINREG_SUMS.
enum SumsField {
  kWords,
  kExponents,
  kCount,
  kTotals,
  kDecayExponent,
  kMarks,
  kCutoff,
  kSumsFields
};
enum Mark { kHasWeights = 1, kHasRounded = 2, kHasDecayed = 4 };

// Up to this many columns, one lane is quicker than a solver that pivots.
constexpr Index kNarrow = 16;

// A summary does not say which engine summed it, so its noise is that of the worse: short blocks
// here, or in float32 the portable engine's double words.
double summary_noise(Type type) {
  return type == Type::kFloat32 ? 8 * 0x1p-46 : 3100 * kRoundoff * kRoundoff;
}

// The features that have taken in NaN or inf. A mask may yet leave them out, so `Sums` has zeros in
// their place, and stays valid.
using Spoilt = std::set<Index>;

// Returns whether all are finite.
template <class T>
bool read_words(const Array& words, Sums& sums) {
  Guarded* entries = sums.words.data();
  Vector poison{};  // Zero, unless a word is not finite.
  for (Index i = 0; i <= sums.full_rows; ++i) {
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
  return sum_lanes(poison) == 0;
}

// Takes what is not finite out of the words that were read.
void set_aside(Sums& sums, Spoilt& spoilt) {
  for (Index j = 1; j < sums.full_rows; ++j) {
    if (!std::isfinite(sums.diagonal(j))) spoilt.insert(j);
  }
  for (Index i = 0; i <= sums.full_rows; ++i) {
    for (Index j = i & -kLanes; j < sums.width; ++j) {
      Guarded& a = sums.words[sums.slot(i, i) + j / kLanes - i / kLanes];
      const Index l = j % kLanes;
      if (std::isfinite(a.hi[l] + a.lo[l] + a.guard[l])) continue;
      sums.valid &= spoilt.count(i) || spoilt.count(j);
      a.hi[l] = a.lo[l] = a.guard[l] = 0;
    }
  }
}

Census read_census(const Array* arrays) {
  const Table totals(arrays[kTotals]);
  const auto total = [&](Index i) { return two_sum(totals(i, 0), totals(i, 1)); };
  const std::uint64_t high = arrays[kCount].at<std::uint32_t>(0);
  const int marks = arrays[kMarks].at<std::int32_t>();
  const int exponent = std::clamp(arrays[kDecayExponent].at<std::int32_t>(), kZeroExponent, 0);
  return {high << 32 | arrays[kCount].at<std::uint32_t>(1),
          total(0),
          bool(marks & kHasWeights),
          bool(marks & kHasRounded),
          bool(marks & kHasDecayed),
          {total(1), total(2), exponent}};
}

Sums read_sums(const Array* arrays, Spoilt& spoilt) {
  const Index width = arrays[kExponents].shape[0], terms = arrays[kWords].shape[1] - 1;
  require(0 < terms && terms < width, "sums have a column of ones, and an output");
  Sums sums(width, terms);
  const Type type = arrays[kWords].type;
  const auto read = type == Type::kFloat32 ? read_words<float> : read_words<double>;
  if (!read(arrays[kWords], sums)) set_aside(sums, spoilt);
  if (type == Type::kFloat32) {  // The guard word reaches into the double word.
    sums.normalise();
    sums.normalise();
  }
  for (Index j = 0; j < width; ++j) {
    sums.exponents[j] =
        std::clamp(arrays[kExponents].at<std::int32_t>(j), kZeroExponent, -kZeroExponent);
  }
  sums.unscaled = false;
  sums.census = read_census(arrays);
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
void write_census(const Census& census, const Array* arrays) {
  arrays[kCount].at<std::uint32_t>(0) = census.count >> 32;
  arrays[kCount].at<std::uint32_t>(1) = static_cast<std::uint32_t>(census.count);
  const DecaySums decay = census.decay_sums();
  DoubleWord totals[] = {census.log_weight_sum, decay.first, decay.second};
  for (Index i = 0; i < 3; ++i) {
    for (Index w = 0; w < 2; ++w) arrays[kTotals].at<T>(i, w) = take_word<T>(totals[i]);
  }
  arrays[kDecayExponent].at<std::int32_t>() = decay.exponent;
  arrays[kMarks].at<std::int32_t>() =
      census.weighted * kHasWeights | census.rounded * kHasRounded | census.decayed * kHasDecayed;
}

template <class T>
void write_as(const Sums& sums, const Spoilt& spoilt, double cutoff, const Array* arrays) {
  const Index width = sums.width, terms = sums.full_rows, plane = (terms + 1) * width;
  T* const out = reinterpret_cast<T*>(arrays[kWords].data);
  for (Index i = 0; i <= terms; ++i) {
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
        T* const matrix = out + w * plane;
        matrix[i * width + j] = words[w];
        if (j < terms) matrix[j * width + i] = words[w];
        if (j == i) matrix[terms * width + j] = words[w];
      }
    }
  }
  for (Index j = 0; j < width; ++j) arrays[kExponents].at<std::int32_t>(j) = sums.exponents[j];
  constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();
  if (!sums.valid) std::fill_n(out, 3 * plane, kNaN);
  for (Index j : spoilt) {
    for (T* row = out; row < out + 3 * plane; row += width) row[j] = kNaN;
    for (Index w = 0; w < 3; ++w) std::fill_n(out + w * plane + j * width, width, kNaN);
  }
  write_census<T>(sums.census, arrays);
  arrays[kCutoff].at<T>() = cutoff;
}

void write_sums(Sums& sums, const Spoilt& spoilt, double cutoff, const Array* arrays) {
  std::vector<int> natural(sums.width);
  for (Index j = 0; j < sums.width; ++j) natural[j] = sums.natural_exponent(j);
  sums.rescale(natural);
  const auto write = arrays[kWords].type == Type::kFloat32 ? write_as<float> : write_as<double>;
  write(sums, spoilt, cutoff, arrays);
}

// Sums the rows again, one by one, with zeros for the features that are not finite.
Spoilt sum_what_is_finite(const Rows& rows, Sums& sums) {
  Spoilt spoilt;
  std::vector<double> row(sums.vectors() * kLanes);
  sums.clear();
  for (Index i = 0; i < rows.x.rows; ++i) {
    const double weight = rows.read(i, row.data());
    for (Index j = 1; weight > 0 && j < sums.full_rows; ++j) {
      if (!std::isfinite(row[j])) spoilt.insert(j), row[j] = 0;
    }
    sums.add_row(row.data(), weight);
  }
  sums.normalise();
  return spoilt;
}

}  // namespace

void sum_rows(const Call& call) {
  const Rows rows = Rows::of(call.arguments);
  const Index n = rows.x.rows, width = rows.width(), terms = 1 + rows.x.columns;
  const Index* shape = call.results[kWords].shape;
  require(shape[1] == terms + 1 && shape[2] == width && terms < width,
          "sums have the columns [1, x, y]");
  const Parts parts(Design(rows.x, rows.y, rows.weights), kBlockRows, 4 * width * width,
                    (width + 32) * width);
  std::vector<Sums> sums(parts.count, Sums(width, terms));
  parallel_for(call.threads, parts.count, [&](Index part) {
    const Index start = part * parts.rows;
    sums[part].add_rows(rows.some(start, std::min(parts.rows, n - start)));
  });
  for (Index part = 1; part < parts.count; ++part) sums[0].add(sums[part]);
  const Spoilt spoilt = sums[0].valid ? Spoilt() : sum_what_is_finite(rows, sums[0]);
  const Array& counts = call.arguments[kCounts];
  if (counts.present && n > 0) sums[0].census = counted(rows.weights, Table(counts));
  write_sums(sums[0], spoilt, 0, call.results);
}

// A bad row spoils all the sums, since its caller is concrete and raises at once.
void sum_sparse_rows(const Call& call) {
  // So many blocks are added in two words, before the guard.
  constexpr Index kPieceBlocks = 16;
  const Array *given = call.arguments, &counts = given[kCounts];
  const Index n = given[kY].shape[0], *shape = call.results[kWords].shape;
  const Index terms = shape[1] - 1, width = shape[2];
  require(0 < terms && terms < width && width == terms + given[kY].shape[1],
          "sums have the columns [1, x, y]");
  const auto some = [&](Index start, Index count) {
    return Design::of_sparse(given, given + kRowsFields, terms - 1, kept_features({}, terms - 1),
                             start, count);
  };
  const Design whole = some(0, n);
  const Index pieces = 1 + whole.entries() / (kPieceBlocks * sparse_block_entries(whole));
  Sums sums(width, terms), piece(width, terms);
  for (Index start = 0, rows = n / pieces + 1; start < n; start += rows) {
    Design design = some(start, std::min(rows, n - start));
    sums.add_piece(design, piece, call.threads);
  }
  if (counts.present && n > 0) sums.census = counted(whole.weights, Table(counts));
  write_sums(sums, {}, 0, call.results);
}

void add_sums(const Call& call) {
  const Array *a = call.arguments, *b = a + kSumsFields;
  Spoilt spoilt;
  Sums sums = read_sums(a, spoilt);
  sums.add(read_sums(b, spoilt));
  sums.clear_faded(a[kWords].type);
  write_sums(sums, spoilt, std::max(read_cutoff(a), read_cutoff(b)), call.results);
}

void discount_sums(const Call& call) {
  Spoilt spoilt;
  Sums sums = read_sums(call.arguments, spoilt);
  const Table factor(call.arguments[kSumsFields]);
  if (factor(0) >= 0 && factor(0) < least_weight(factor)) {
    sums.clear();
    return write_sums(sums, {}, 0, call.results);
  }
  sums.valid &= factor(0) > 0 && factor(0) <= 1;
  const int power = call.arguments[kSumsFields + 1].at<std::int32_t>();
  if (sums.valid) sums.discount(Decay::of_factor(factor(0), power));
  write_sums(sums, spoilt, read_cutoff(call.arguments), call.results);
}

void solve_sums(const Call& call) {
  const Array &ridge = call.arguments[kSumsFields], &mask = call.arguments[kSumsFields + 1];
  const Request request(ridge, mask, call.options[0], call.results);
  Spoilt spoilt;
  Sums sums = read_sums(call.arguments, spoilt);
  require(sums.full_rows == 1 + request.p && sums.width == 1 + request.p + request.problem.k,
          "sums have the columns [1, x, y]");
  for (Index j : request.features) sums.valid &= !spoilt.count(1 + j);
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
