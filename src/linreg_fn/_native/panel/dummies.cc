#include "panel/dummies.h"

#include <limits>

namespace linreg::panel {
namespace {

// A piece is worth waking a thread for, and dwarfs the sums of its own that it needs.
constexpr Index kPieceTerms = 1 << 15, kTermsPerLevel = 8, kMaxPieces = 8;

}  // namespace

double power_of_two(double a) {
  return a > 0 ? scaled(1.0, std::clamp(std::ilogb(a), -1022, 1022)) : 1;
}

Dummies::Dummies(const Array& levels, const Array& weights, Index first, Index count,
                 const Threads& threads)
    : ways(levels.shape[0]),
      rows(levels.shape[1]),
      first(first),
      count(count),
      levels_(levels),
      weights_(weights),
      totals_(count) {
  require(ways > 0 && 0 <= first && first <= count, "the first way is out of range");
  check_levels();
  double least = INFINITY, largest = 0;
  for (Index i = 0; i < rows; ++i) {
    const double given = weights_(i);
    if (given > 0) least = std::min(least, given), largest = std::max(largest, given);
  }
  per_weight_ = 1 / power_of_two(largest);
  evenness_ = least / largest;

  cut_rows();
  std::vector<DoubleWord> sums;
  sum_rows(sums, threads, [](auto, Index, double weight, double&) { return DoubleWord{weight}; });
  for (Index j = 0; j < count; ++j) totals_[j] = sums[j].hi + sums[j].lo;
}

Index Dummies::pieces_for(Index terms) const {
  const Index least = std::max(kPieceTerms, kTermsPerLevel * (count - first));
  return std::clamp<Index>(terms / least, 1, kMaxPieces);
}

void Dummies::check_levels() const {
  for (Index way = 0; way < ways; ++way) {
    const Index low = way == 0 ? 0 : first, high = way == 0 ? first : count;
    int least = std::numeric_limits<int>::max(), most = -1;
    for (Index i = 0; i < rows; ++i) {
      least = std::min(least, level(way, i)), most = std::max(most, level(way, i));
    }
    require(low <= least && most < high, "a level is out of range");
  }
}

// Cuts where a level of the first way ends, if the rows of each lie together.
void Dummies::cut_rows() {
  const Index pieces = pieces_for(rows);
  std::vector<char> seen(first);
  cuts_ = {0};
  for (Index i = 0; i < rows && !scattered_; ++i) {
    if (i > 0 && level(0, i) == level(0, i - 1)) continue;
    scattered_ = std::exchange(seen[level(0, i)], true);
    if (i * pieces >= rows * Index(cuts_.size())) cuts_.push_back(i);
  }
  if (scattered_) cuts_ = {0};
  cuts_.push_back(rows);
}

}  // namespace linreg::panel
