#include "constrained/crowded.h"

#include "gram.h"

namespace linreg::constrained {
namespace {

constexpr int kMostRounds = 100, kMostNewtonSteps = 200, kBisections = 24;
constexpr double kHaste = 16, kMostHaste = 0x1p104;
constexpr double kRidgeFloor = 0x1p-35;  // eps^(2/3).
// Up to this trace, plain sums leave four digits of the I in I + B·μ⁻¹·Bᵀ.
constexpr double kPlainTrace = 1e-4 / kRoundoff;

Values plus(Values a, double factor, const Values& b) {
  add_to(a, factor, b);
  return a;
}

}  // namespace

Crowded::Crowded(const Quadratic& quadratic, const Program& program, const Threads& threads)
    : quadratic_(quadratic), program_(program), threads_(threads) {
  for (Index j = 0; j < quadratic.p; ++j) {
    ridge_.push_back(std::max(quadratic.ridge[j], kRidgeFloor * std::pow(quadratic.spread[j], 2)));
    columns_.push_back(quadratic.centred_column(j));
  }
  for (const Values& row : program.matrix) {
    double squares = 0;
    for (Index j = 0; j < quadratic.p; ++j) squares += row[j] * row[j] * kRidgeFloor / ridge_[j];
    stiffness_.push_back(squares > 0 ? 1 / std::sqrt(squares) : 0);
    for (Index j = 0; j < quadratic.p; ++j) columns_[j].push_back(stiffness_.back() * row[j]);
  }
  right_ = left_ = Values(quadratic.p);
}

void Crowded::solve(Point& point) {
  const Index p = quadratic_.p, n = quadratic_.n;
  point.outcome = Outcome::kUnfinished;
  Values haste(stiffness_.size(), 1);
  for (int round = 0; round < kMostRounds && point.outcome != Outcome::kSolved; ++round) {
    const Terms terms(point.coef);
    const Matrix residual = quadratic_.residual(terms);
    point.rss = quadratic_.rss(residual, terms);
    for (Index j = 0; j < p; ++j) {
      DoubleWord pull = quadratic_.descent(residual, point.coef, j);
      for (std::size_t i = 0; i < stiffness_.size(); ++i) {
        pull = pull - point.multipliers[i] * program_.matrix[i][j];
      }
      point.descent[j] = pull.hi;
      right_[j] = (pull.hi - program_.slope[j]) + pull.lo;
      left_[j] = (pull.hi + program_.slope[j]) + pull.lo;
    }
    Values target(n);
    for (std::size_t i = 0; i < stiffness_.size(); ++i) {
      target.push_back(stiffness_[i] * point.shortfall(program_, i).hi);
    }

    const Values z = minimise_dual(point, target), push = times(columns_, z);
    const Threshold at = threshold(point, push);
    const Values noise = quadratic_.noise(terms, first(p));
    point.outcome = Outcome::kSolved;
    point.change = point.amplification = 0;
    for (Index j = 0; j < p; ++j) {
      const double violation = ridge_[j] * std::abs(at.step[j]) + std::abs(push[j]);
      if (!(violation <= noise[j] / std::sqrt(quadratic_.eps)))
        point.outcome = Outcome::kUnfinished;
      point.parked[j] = false;
      point.sensitivity[j] = quadratic_.norm[j];
      point.free[j] = std::isnan(at.kink[j]);
      point.coef[j] =
          point.free[j] ? point.coef[j] + DoubleWord{at.step[j]} : DoubleWord{at.kink[j]};
      const double gain = point.free[j] ? quadratic_.norm[j] / ridge_[j] : 0;
      point.change += gain * violation;
      point.amplification += gain * quadratic_.norm[j];
    }
    for (std::size_t i = 0; i < stiffness_.size(); ++i) {
      bool idle = target[n + i] != 0;
      for (Index j = 0; j < p; ++j) idle &= !point.free[j] || program_.matrix[i][j] == 0;
      haste[i] = idle ? std::min(kHaste * haste[i], kMostHaste) : 1;
      point.multipliers[i] = point.multipliers[i] + DoubleWord{haste[i] * stiffness_[i] * z[n + i]};
    }
  }
}

Crowded::Threshold Crowded::threshold(const Point& point, const Values& push) const {
  Threshold at{push, push};
  for (Index j = 0; j < quadratic_.p; ++j) {
    const DoubleWord coef = point.coef[j];
    const double lower = program_.lower[j], upper = program_.upper[j];
    const double lowest = (lower - coef.hi) - coef.lo, highest = (upper - coef.hi) - coef.lo;
    const double step = std::min(std::max(-coef.hi, (right_[j] - push[j]) / ridge_[j]),
                                 (left_[j] - push[j]) / ridge_[j]);
    const bool on_zero = program_.slope[j] > 0 && step == -coef.hi;
    at.step[j] = std::min(std::max(step, lowest), highest);
    at.kink[j] = step <= lowest ? lower : step >= highest ? upper : on_zero ? 0 : NAN;
  }
  return at;
}

Values Crowded::minimise_dual(const Point& point, const Values& target) {
  Values z(target.size());
  for (int count = 0; count < kMostNewtonSteps; ++count) {
    const Values push = times(columns_, z), offset = plus(z, 1, target);
    const Threshold at = threshold(point, push);
    Values descent = plus(Values(z.size()), -1, offset);
    add_rows(descent, at.step, columns_);
    const Values move = solve_dual(at, descent), shove = times(columns_, move);

    const Threshold reached = threshold(point, plus(push, 1, shove));
    bool exact = true;
    for (Index j = 0; j < quadratic_.p; ++j) {
      const double zero = -point.coef[j].hi;
      const bool crosses = program_.slope[j] > 0 && (at.step[j] > zero) != (reached.step[j] > zero);
      exact &= std::isnan(at.kink[j]) ? std::isnan(reached.kink[j]) && !crosses
                                      : at.kink[j] == reached.kink[j];
    }
    if (exact) return plus(z, 1, move);
    double length = 0.5;
    for (int i = 0; i < kBisections; ++i) {
      const double slope = inner(move, plus(offset, length, move)) -
                           inner(shove, threshold(point, plus(push, length, shove)).step);
      length -= std::copysign(std::ldexp(0.25, -i), slope);
    }
    add_to(z, length, move);
  }
  return z;
}

Values Crowded::solve_dual(const Threshold& at, const Values& right) {
  Indices freed;
  for (Index j = 0; j < quadratic_.p; ++j) {
    if (std::isnan(at.kink[j])) freed.push_back(j);
  }
  const Index r = right.size(), k = freed.size();
  if (whitener_.empty() || freed != factored_) {
    // The Gram matrix of [μ^(−1/2)·Bᵀ; I], behind the ones column that every design has.
    const Matrix rows(k + r, r, Precision::kPlain);
    double trace = 0;
    for (Index i = 0; i < k; ++i) {
      const Values row = plus(Values(r), 1 / std::sqrt(ridge_[freed[i]]), columns_[freed[i]]);
      std::copy(row.begin(), row.end(), &rows(i, 0));
      trace += inner(row, row);
    }
    for (Index i = 0; i < r; ++i) rows(k + i, i) = 1;
    const Table table(rows);
    Design design(table, table.part(0, 0, k + r, 1), {});
    const Gram gram =
        sum_gram(design, trace < kPlainTrace ? Precision::kPlain : Precision::kTwice, threads_);
    const linreg::Factor factor =
        factor_in_order(gram.sums, gram.diagonal(), 1, 1 + r, gram.noise, threads_);
    whitener_.clear();
    for (Index i = 0; i < factor.rank(); ++i) {
      whitener_.emplace_back(&factor.rows(i, 1), &factor.rows(i, 1 + r));
    }
    factored_ = freed;
  }
  Values result(r);
  add_rows(result, times(whitener_, right), whitener_);
  return result;
}

}  // namespace linreg::constrained
