#include "constrained/tableau.h"

#include <limits>
#include <utility>

namespace linreg::constrained {
namespace {

constexpr double kTiny = std::numeric_limits<double>::min();
// Among entries within this ratio, pivots in double words leave the smallest most of a word.
constexpr double kAlike = 0x1p56;
// A free feature takes the place of a basic one if its entry is larger by this power of two.
constexpr double kBetterPivot = 2;

// terms += factor·|row|.
void add_magnitudes(Values& terms, double factor, Block row) {
  for (Index j = 0; factor != 0 && j < row.columns; ++j) terms[j] += factor * std::abs(row.hi[j]);
}

void clear_cancelled(Block row, const Values& terms) {
  for (Index j = 0; j < row.columns; ++j) row.set(0, j, unless_cancelled(row.get(0, j), terms[j]));
}

}  // namespace

Tableau::Tableau(const Quadratic& quadratic, const Program& program, const std::vector<char>& free)
    : p(quadratic.p),
      q(program.matrix.size()),
      basic(q, -1),
      blurred(q),
      quadratic_(quadratic),
      free_(free),
      whole_(q, p + q, Precision::kPlain),
      rows_(q, p + q, Precision::kTwice) {
  for (Index i = 0; i < q; ++i) {
    std::copy(program.matrix[i].begin(), program.matrix[i].end(), &whole_(i, 0));
    whole_(i, p + i) = 1;
  }
}

void Tableau::eliminate(const Values& sizes) {
  copy(rows_, whole_);
  basic.assign(q, -1);
  never_solved_.assign(q, true);
  refined_.assign(q, false);
  Indices waiting = first(q);
  for (Index turn = 0; turn < 2 * q; ++turn) {
    Index i = turn - q;
    if (turn < q) {
      Values merits;
      for (Index k : waiting) {
        merits.push_back(largest(k).second - std::log2(std::max(sizes[k], kTiny)));
      }
      const auto best =
          waiting.begin() + (std::max_element(merits.begin(), merits.end()) - merits.begin());
      i = *best;
      waiting.erase(best);
    }
    refined_[i] = false;
    refine(i);
    const Index j = left_over(i) ? largest(i).first : basic[i];
    if (j >= 0) pivot(i, j);
  }
  refined_.assign(q, true);
  free_then_ = free_;
  least_ = INFINITY, most_ = 0;
  alike_ = entries_are_alike();
  pivoted_ = false;
}

void Tableau::update(const Values& sizes) {
  if (free_ == free_then_) return;
  if (!alike_) return eliminate(sizes);
  free_then_ = free_;
  refined_.assign(q, false);
  for (Index& j : basic) j = j >= 0 && free_[j] ? j : -1;
  const auto better = [&](Index i) {
    const auto [j, best] = largest(i);
    return left_over(i) || best > merit(i, basic[i]) + kBetterPivot ? j : -1;
  };
  bool changed = false;
  for (Index i = 0; i < q; ++i) {
    if (better(i) < 0) continue;
    refine(i);
    if (const Index j = better(i); j >= 0) pivot(i, j), changed = true;
  }
  pivoted_ = true;
  if (changed && !entries_are_alike()) eliminate(sizes);
}

void Tableau::refine(Index i) {
  if (std::exchange(refined_[i], true)) return;
  const Matrix row(1, p + q, Precision::kTwice);
  Values terms(p + q);
  for (Index k = 0; k < q; ++k) {
    if (inverse(i, k).hi != 0) add_multiple(row, inverse(i, k), whole_.row(k));
    add_magnitudes(terms, std::abs(inverse(i, k).hi), whole_.row(k));
  }
  clear_cancelled(row, terms);
  for (Index k = 0; k < q; ++k) {
    if (k == i || left_over(k)) continue;
    add_magnitudes(terms, terms[basic[k]], rows_.row(k));
    if (row(0, basic[k]) != 0) add_multiple(row, -row.get(0, basic[k]), rows_.row(k));
  }
  clear_cancelled(row, terms);

  const auto is_rounding = [&](Index j) {
    return j != basic[i] && std::abs(row(0, j)) <= kRounding * quadratic_.eps * terms[j];
  };
  bool fixed = true;
  for (Index j = 0; fixed && j < p; ++j) fixed = !free_[j] || j == basic[i] || is_rounding(j);
  blurred[i] = false;
  for (Index j = 0; fixed && j < p; ++j) {
    if (row(0, j) != 0 && is_rounding(j)) row.set(0, j, {}), blurred[i] = true;
  }
  copy(rows_.row(i), row);
}

bool Tableau::becomes_basic(Index feature) {
  for (Index i = 0; i < q; ++i) {
    if (!left_over(i) || rows_(i, feature) == 0) continue;
    refine(i);
    if (rows_(i, feature) != 0) return true;
  }
  return false;
}

std::vector<DoubleWord> Tableau::completed(const Indices& features, const Values& step) const {
  std::vector<DoubleWord> result;
  result.reserve(step.size());
  for (double move : step) result.push_back({move});
  const Indices at = places(features);
  for (Index i = 0; i < q; ++i) {
    if (left_over(i)) continue;
    DoubleWord sum;
    for (Index l = 0; l < Index(step.size()); ++l) {
      const DoubleWord entry = solved(i, features[l]);
      if (l != at[i] && entry.hi != 0) sum = sum - entry * step[l];
    }
    result[at[i]] = sum;
  }
  return result;
}

Values Tableau::follows(const Indices& features, Index feature) {
  const Index i = std::find(basic.begin(), basic.end(), feature) - basic.begin();
  if (i < q) refine(i);
  Values result;
  for (Index j : features) result.push_back(j == feature ? i == q : i < q ? -rows_(i, j) : 0);
  return result;
}

void Tableau::reduce(const Indices& features, std::vector<DoubleWord>& gradient) const {
  const Indices at = places(features);
  for (Index i = 0; i < q; ++i) {
    if (left_over(i)) continue;
    const DoubleWord own = gradient[at[i]];
    for (std::size_t l = 0; l < features.size(); ++l) {
      const DoubleWord entry = solved(i, features[l]);
      if (entry.hi != 0) gradient[l] = gradient[l] - entry * own;
    }
    gradient[at[i]] = {};
  }
}

Values Tableau::widened(const Indices& features, Values sizes) const {
  const Indices at = places(features);
  for (Index i = 0; i < q; ++i) {
    if (left_over(i)) continue;
    const double own = sizes[at[i]];
    for (std::size_t l = 0; l < features.size(); ++l) {
      sizes[l] += own * std::abs(rows_(i, features[l]));
    }
  }
  return sizes;
}

double Tableau::merit(Index i, Index j) const {
  return std::log2(std::abs(rows_(i, j))) - std::log2(std::max(quadratic_.norm[j], kTiny));
}

// The norms are near 1, or else 0. So one logarithm serves each of the two kinds.
std::pair<Index, double> Tableau::largest(Index i) const {
  Index best[2] = {-1, -1};
  double most[2] = {0, 0};
  for (Index j = 0; j < p; ++j) {
    if (!free_[j]) continue;
    const bool empty = quadratic_.norm[j] == 0;
    const double size = std::abs(rows_(i, j)) / (empty ? 1 : quadratic_.norm[j]);
    if (size > most[empty]) best[empty] = j, most[empty] = size;
  }
  const Index j = best[best[1] >= 0];
  return {j, j < 0 ? -INFINITY : merit(i, j)};
}

void Tableau::pivot(Index i, Index j) {
  multiply(rows_.row(i), DoubleWord{1} / rows_.get(i, j));
  rows_.set(i, j, {1});
  basic[i] = j;
  never_solved_[i] = false;
  Values terms(p + q);
  for (Index k = 0; k < q; ++k) {
    if (k == i || rows_(k, j) == 0) continue;
    for (Index l = 0; l < p + q; ++l) terms[l] = std::abs(rows_(k, l));
    add_multiple(rows_.row(k), -rows_.get(k, j), rows_.row(i));
    clear_cancelled(rows_.row(k), terms);
    refined_[k] = false;
  }
}

bool Tableau::entries_are_alike() {
  for (Index i = 0; i < q; ++i) {
    for (Index j = 0; j < p + q; ++j) {
      const double size = std::abs(rows_(i, j));
      if (size != 0) least_ = std::min(least_, size), most_ = std::max(most_, size);
    }
  }
  return most_ <= kAlike * least_;
}

Indices Tableau::places(const Indices& features) const {
  Indices place_of(q ? p : 0), result;
  for (std::size_t l = 0; q && l < features.size(); ++l) place_of[features[l]] = l;
  for (Index j : basic) result.push_back(j < 0 ? -1 : place_of[j]);
  return result;
}

}  // namespace linreg::constrained
