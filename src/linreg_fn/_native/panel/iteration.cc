// Least squares on the dummies, by iterative refinement. iteration.py explains the method and its
// norms. Here the effects are double words, so a residual is computed afresh and never stored, and
// float32 data is solved as float64. Each column is a task of its own.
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

using Effects = std::vector<DoubleWord>;

// A column of data, and its load, in units that keep their weighted squares in range.
class Column {
 public:
  Column(const Dummies& dummies, Table a, Table load, double eps)
      : a_(a), load_(load), per_weight_(dummies.per_weight()) {
    double largest = 0;
    for (Index i = 0; i < dummies.rows; ++i) {
      largest = std::max(largest, std::sqrt(dummies.weight(i)) * std::abs(a(i)));
    }
    for (Index j = 0; j < dummies.count; ++j) {
      const double mean = dummies.mean(j, load(j) * per_weight_);
      largest = std::max(largest, std::sqrt(dummies.total(j)) * std::abs(mean));
    }
    per_unit_ = 1 / power_of_two(largest);
    double square = 0;
    for (Index j = 0; j < dummies.count; ++j) {
      square += this->load(j) * dummies.mean(j, this->load(j));
    }
    load_rounding_ = eps * std::sqrt(square);
    reduction_ = square > 0 ? std::max(kReduction, kStalled * eps) : kReduction;
  }

  // A load is in the range of Dᵀ only to the eps of its own type. No correction removes the rest,
  // and one that aims below it diverges.
  double load_rounding() const { return load_rounding_; }
  double reduction() const { return reduction_; }

  double unit() const { return 1 / per_unit_; }
  double operator()(Index row) const { return a_(row) * per_unit_; }
  double load(Index level) const { return load_(level) * per_weight_ * per_unit_; }

 private:
  const Table a_, load_;
  const double per_weight_;
  double per_unit_, load_rounding_, reduction_;
};

// How well some effects fit a column.
struct Misfit {
  Values gradient;  // DᵀW·residual + load.
  double size;      // The gradient's norm.
  double rounding;  // The size that rounding the residual could give it.
  double wanted;    // The size at which the lightest link between levels is resolved too.
  double residual_norm;
};

// A row's entry less its effects.
template <class Ways>
LINREG_INLINE DoubleWord residual_of(double entry, const Dummies& d, Ways ways, Index row,
                                     const Effects& effects) {
  DoubleWord rest{entry, 0};
  for (Index way = 0; way < ways; ++way) accumulate(rest, -effects[d.level(way, row)]);
  return normalised(rest);
}

// The share of the gradient that is left to the lightest rows, as in iteration.py.
double lightest_share(const Dummies& d) {
  double least = INFINITY, most = 0;
  for (Index i = 0; d.ways > 1 && i < d.rows; ++i) {
    if (d.weight(i) > 0) least = std::min(least, d.weight(i)), most = std::max(most, d.weight(i));
  }
  return std::clamp(kEvenWeights * least / most, kEps, 1.0);
}

Misfit measure(const Dummies& d, const Column& column, const Effects& effects, double share) {
  checkpoint(d.rows + d.count);
  std::vector<DoubleWord> sums(d.count);
  const double residual_norm = with_unrolled<2>(d.ways, [&](auto ways) {
    double square = 0;
    for (Index i = 0; i < d.rows; ++i) {
      const double weight = d.weight(i);
      if (!(weight > 0)) continue;
      const DoubleWord residual = residual_of(column(i), d, ways, i, effects);
      const DoubleWord term = product(residual, weight);
      for (Index way = 0; way < ways; ++way) accumulate(sums[d.level(way, i)], term);
      square += term.hi * residual.hi;
    }
    return std::sqrt(square);
  });
  Values gradient(d.count);
  double gradient_square = 0, effects_square = 0;
  for (Index j = 0; j < d.count; ++j) {
    gradient[j] = (sums[j] + DoubleWord{column.load(j)}).hi;
    gradient_square += gradient[j] * d.mean(j, gradient[j]);
    effects_square += effects[j].hi * d.total(j) * effects[j].hi;
  }
  // A residual errs by eps of itself and eps² of the effects, and in these norms ‖Dᵀ√W‖ is about 1.
  const double floor = kEps * kEps * std::sqrt(effects_square) + column.load_rounding();
  return {std::move(gradient), std::sqrt(gradient_square), kEps * residual_norm + floor,
          kEps * share * residual_norm + floor, residual_norm};
}

// The fit of one column, in the column's units.
struct Refined {
  Effects effects;
  double norm, residual_norm, error;
};

Refined refine(const Dummies& d, const Elimination& elimination, const Column& column,
               double share) {
  Effects effects(d.count);
  Misfit misfit = measure(d, column, effects, share);
  const double norm = misfit.residual_norm;
  Index all_steps = 0;
  for (bool improving = true; improving && misfit.size > misfit.wanted;) {
    Values correction = std::move(misfit.gradient);
    const double target = std::max(column.reduction() * misfit.size, misfit.wanted / 2);
    const Index steps = elimination.solve(correction, target);
    Effects corrected(d.count);
    for (Index j = 0; j < d.count; ++j) corrected[j] = effects[j] + DoubleWord{correction[j]};
    Misfit next = measure(d, column, corrected, share);
    if (!(next.size < misfit.size)) break;
    improving = next.size < misfit.size / 2 && steps < kMaxSteps;
    effects = std::move(corrected);
    misfit = std::move(next);
    all_steps += steps;
  }
  const bool converged = misfit.size <= kStalled * misfit.rounding && std::isfinite(misfit.size);
  const double error = converged ? kEps * all_steps : std::numeric_limits<double>::infinity();
  return {std::move(effects), norm, misfit.residual_norm, error};
}

LINREG_INLINE void put(double value, const Array& result, Index i, Index j = 0) {
  if (result.type == Type::kFloat32) {
    result.at<float>(i, j) = value;
  } else {
    result.at<double>(i, j) = value;
  }
}

}  // namespace

void solve_dummies(const Call& call) {
  const Table a(call.arguments[0]), load(call.arguments[3]);
  const Array &residual = call.results[0], &effects = call.results[1], &norm = call.results[2];
  const Array &residual_norm = call.results[3], &error = call.results[4];
  const Dummies d(call.arguments[2], call.arguments[1], call.options[0], load.rows);
  const Elimination elimination(d);
  const double root_weight_unit = std::sqrt(1 / d.per_weight()), share = lightest_share(d);
  const double eps = residual.type == Type::kFloat32 ? std::numeric_limits<float>::epsilon() : kEps;

  parallel_for(d.rows < kRowsForThreads ? Threads{} : call.threads, a.columns, [&](Index k) {
    const Column column(d, a.part(0, k, d.rows, 1), load.part(0, k, d.count, 1), eps);
    Refined refined = refine(d, elimination, column, share);
    const double unit = column.unit();
    for (Index j = 0; j < d.count; ++j) {
      DoubleWord& effect = refined.effects[j];
      effect = {effect.hi * unit, effect.lo * unit};
      put(effect.hi, effects, j, k);
    }
    with_unrolled<2>(d.ways, [&](auto ways) {
      for (Index i = 0; i < d.rows; ++i) {
        put(residual_of(a(i, k), d, ways, i, refined.effects).hi, residual, k, i);
      }
    });
    put(refined.norm * root_weight_unit * unit, norm, k);
    put(refined.residual_norm * root_weight_unit * unit, residual_norm, k);
    put(refined.error, error, k);
  });
}

}  // namespace linreg::panel
