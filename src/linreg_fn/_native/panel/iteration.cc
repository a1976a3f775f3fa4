// Least squares on the dummies, by iterative refinement. iteration.py explains the method and its
// norms. Here the effects are double words, so a residual is computed afresh and never stored, and
// float32 data is solved as float64. Each vector of columns is a task of its own.
#include <limits>

#include "panel/elimination.h"
#include "panel/kernels.h"

namespace linreg::panel {
namespace {

// A correction stops at this share of its gradient. It is far above the rounding of the
// elimination's plain sums, and two corrections make it less than eps.
constexpr double kReduction = 0x1p-30;
// Refinement has converged if it stalls within this many times the rounding of the gradient.
constexpr double kStalled = 256;
constexpr double kEvenWeights = 4;  // Python's EVEN_WEIGHTS.
// Below this many rows, starting a thread takes longer than a column.
constexpr Index kRowsForThreads = 1 << 12;
// The rows of a task that writes residuals.
constexpr Index kTaskRows = 1 << 16;

template <class T>
using Effects = std::vector<Words<T>>;

// Columns of data, and their loads, in units that keep their weighted squares in range.
template <class T>
class Columns {
 public:
  Columns(const Dummies& d, Table a, Table load, double eps)
      : a_(a), load_(load), per_weight_(d.per_weight()) {
    const auto size = [](T entry) { return greater(entry, -entry); };
    T largest{};
    for (Index i = 0; i < d.rows; ++i) {
      largest = greater(largest, std::sqrt(d.weight(i)) * size(row_of<T>(a, i)));
    }
    for (Index j = 0; j < d.count; ++j) {
      const T mean = d.mean(j, row_of<T>(load, j) * per_weight_);
      largest = greater(largest, std::sqrt(d.total(j)) * size(mean));
    }
    per_unit_ = by_lane<T>([&](int at) { return 1 / power_of_two(lane(largest, at)); });
    T square{};
    for (Index j = 0; j < d.count; ++j) square += this->load(j) * d.mean(j, this->load(j));
    load_rounding_ = eps * root(square);
    reduction_ =
        square > 0 ? in_all<T>(std::max(kReduction, kStalled * eps)) : in_all<T>(kReduction);
  }

  // A load is in the range of Dᵀ only to the eps of its own type. No correction removes the rest,
  // and one that aims below it diverges.
  T load_rounding() const { return load_rounding_; }
  T reduction() const { return reduction_; }

  T unit() const { return 1 / per_unit_; }
  LINREG_INLINE T operator()(Index row) const { return row_of<T>(a_, row) * per_unit_; }
  LINREG_INLINE T load(Index level) const {
    return row_of<T>(load_, level) * per_weight_ * per_unit_;
  }

 private:
  const Table a_, load_;
  const double per_weight_;
  T per_unit_, load_rounding_, reduction_;
};

// How well some effects fit the columns.
template <class T>
struct Misfit {
  T size;      // The norm of the gradient, DᵀW·residual + load.
  T rounding;  // The size that rounding the residual could give it.
  T wanted;    // The size at which the lightest link between levels is resolved too.
  T residual_norm;

  // Takes the figures of `other` in some lanes.
  void adopt(Flags<T> lanes, const Misfit& other) {
    for (auto field : {&Misfit::size, &Misfit::rounding, &Misfit::wanted, &Misfit::residual_norm}) {
      this->*field = lanes ? other.*field : this->*field;
    }
  }
};

// A row's entries less its effects.
template <class T, class Ways>
LINREG_INLINE Words<T> residual_of(T entry, const Dummies& d, Ways ways, Index row,
                                   const Effects<T>& effects) {
  d.prefetch(effects, row);
  Words<T> rest{entry, T{}};
  for (Index way = 0; way < ways; ++way) accumulate(rest, -effects[d.level(way, row)]);
  return normalised(rest);
}

// The share of the gradient that is left to the lightest rows, as in iteration.py.
double lightest_share(const Dummies& d) {
  return d.ways > 1 ? std::clamp(kEvenWeights * d.evenness(), kEps, 1.0) : 1;
}

// Writes the gradient at some effects, which are zero if there are none. `sums` is room to work in.
template <class T>
Misfit<T> measure(const Dummies& d, const Columns<T>& columns, const Effects<T>& effects,
                  Effects<T>& sums, std::vector<T>& gradient, const Threads& threads) {
  checkpoint(d.rows + d.count);
  const bool fitted = !effects.empty();
  const auto term_of = [&](auto ways, Index i, double weight, T& square) LINREG_INLINE_LAMBDA {
    const T entry = columns(i);
    const Words<T> residual = fitted ? residual_of(entry, d, ways, i, effects) : Words<T>{entry};
    const Words<T> term = product(residual, in_all<T>(weight));
    square += term.hi * residual.hi;
    return term;
  };
  const T residual_norm = root(d.sum_rows(sums, threads, term_of));
  T gradient_square{}, effects_square{};
  for (Index j = 0; j < d.count; ++j) {
    gradient[j] = (sums[j] + Words<T>{columns.load(j)}).hi;
    gradient_square += gradient[j] * d.mean(j, gradient[j]);
    if (fitted) effects_square += effects[j].hi * d.total(j) * effects[j].hi;
  }
  // A residual errs by eps of itself and eps² of the effects, and in these norms ‖Dᵀ√W‖ is about 1.
  const T floor = kEps * kEps * root(effects_square) + columns.load_rounding();
  return {root(gradient_square), kEps * residual_norm + floor,
          kEps * lightest_share(d) * residual_norm + floor, residual_norm};
}

// The fit of the columns, in their units.
template <class T>
struct Refined {
  Effects<T> effects;
  T norm, residual_norm, error;
};

template <class T>
Refined<T> refine(const Dummies& d, const Elimination& elimination, const Columns<T>& columns,
                  const Threads& threads) {
  const T never = in_all<T>(std::numeric_limits<double>::infinity());
  Effects<T> sums;
  std::vector<T> gradient(d.count);
  Misfit<T> misfit = measure(d, columns, {}, sums, gradient, threads);
  const T norm = misfit.residual_norm;
  Effects<T> effects(d.count), corrected(d.count);
  T all_steps{};
  for (Flags<T> improving = misfit.size > misfit.wanted; any<T>(improving);) {
    const T target = greater(columns.reduction() * misfit.size, misfit.wanted / 2);
    const T steps = elimination.solve(gradient, improving ? target : never, threads);
    for (Index j = 0; j < d.count; ++j) corrected[j] = effects[j] + Words<T>{gradient[j]};
    const Misfit<T> next = measure(d, columns, corrected, sums, gradient, threads);
    const Flags<T> better = improving && next.size < misfit.size;
    improving = better && next.size < misfit.size / 2 && next.size > next.wanted &&
                steps < double{kMaxSteps};
    for (Index j = 0; j < d.count; ++j) {
      effects[j].hi = better ? corrected[j].hi : effects[j].hi;
      effects[j].lo = better ? corrected[j].lo : effects[j].lo;
    }
    misfit.adopt(better, next);
    all_steps += better ? steps : T{};
  }
  const Flags<T> converged = misfit.size <= kStalled * misfit.rounding && misfit.size < never;
  return {std::move(effects), norm, misfit.residual_norm, converged ? kEps * all_steps : never};
}

// Some columns of a result, which are `across` bytes apart and whose entries are `along`.
struct Destination {
  char* data;
  Type type;
  Index columns, across, along;

  // `axis` is the result's axis of columns.
  Destination(const Array& result, int axis, Index first, Index count)
      : data(result.data + first * result.strides[axis]),
        type(result.type),
        columns(count),
        across(result.strides[axis]),
        along(result.strides[1 - axis]) {}

  template <class T>
  LINREG_INLINE void put(T values, Index i = 0) const {
    LINREG_UNROLL for (int at = 0; at < kWidth<T>; ++at) {
      if (at >= columns) break;
      char* entry = data + at * across + i * along;
      if (type == Type::kFloat32) {
        *reinterpret_cast<float*>(entry) = lane(values, at);
      } else {
        *reinterpret_cast<double*>(entry) = lane(values, at);
      }
    }
  }
};

// Fits `count` columns, from the `first` on, and writes their results.
template <class T>
void solve_columns(const Call& call, const Dummies& d, const Elimination& elimination, Index first,
                   Index count, const Threads& threads) {
  const Table a = Table(call.arguments[0]).part(0, first, d.rows, count);
  const Table load = Table(call.arguments[3]).part(0, first, d.count, count);
  const auto result = [&](int at, int axis = 0) {
    return Destination(call.results[at], axis, first, count);
  };
  const Destination residual = result(0), effects = result(1, 1), norm = result(2);
  const Destination residual_norm = result(3), error = result(4);
  const double eps = a.type == Type::kFloat32 ? std::numeric_limits<float>::epsilon() : kEps;

  const Columns<T> columns(d, a, load, eps);
  Refined<T> refined = refine(d, elimination, columns, threads);
  const T unit = columns.unit();
  for (Index j = 0; j < d.count; ++j) {
    Words<T>& effect = refined.effects[j];
    effect = {effect.hi * unit, effect.lo * unit};
    effects.put(effect.hi, j);
  }
  parallel_for(threads, (d.rows + kTaskRows - 1) / kTaskRows, [&](Index task) {
    with_unrolled<2>(d.ways, [&](auto ways) {
      const Index end = std::min(d.rows, (task + 1) * kTaskRows);
      for (Index i = task * kTaskRows; i < end; ++i) {
        residual.put(residual_of(row_of<T>(a, i), d, ways, i, refined.effects).hi, i);
      }
    });
  });
  const double root_weight_unit = std::sqrt(1 / d.per_weight());
  norm.put(refined.norm * root_weight_unit * unit);
  residual_norm.put(refined.residual_norm * root_weight_unit * unit);
  error.put(refined.error);
}

}  // namespace

void solve_dummies(const Call& call) {
  const Array &weights = call.arguments[1], &load = call.arguments[3];
  const Threads one, &threads = weights.shape[0] < kRowsForThreads ? one : call.threads;
  const Dummies d(call.arguments[2], weights, call.options[0], load.shape[0], threads);
  const Elimination elimination(d);
  const Index k = load.shape[1], tasks = (k + kLanes - 1) / kLanes;
  parallel_for(threads, tasks, [&](Index task) {
    const Index first = task * kLanes, count = std::min<Index>(kLanes, k - first);
    const auto solve = count == 1 ? solve_columns<double> : solve_columns<Vector>;
    solve(call, d, elimination, first, count, tasks == 1 ? threads : one);
  });
}

}  // namespace linreg::panel
