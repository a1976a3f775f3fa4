#include "panel/dummies.h"

namespace linreg::panel {

double power_of_two(double a) {
  return a > 0 ? scaled(1.0, std::clamp(std::ilogb(a), -1022, 1022)) : 1;
}

Dummies::Dummies(const Array& levels, const Array& weights, Index first, Index count)
    : ways(levels.shape[0]),
      rows(levels.shape[1]),
      first(first),
      count(count),
      levels_(levels),
      weights_(weights),
      totals_(count) {
  require(ways > 0 && 0 <= first && first <= count, "the first way is out of range");
  double least = INFINITY, largest = 0;
  for (Index i = 0; i < rows; ++i) {
    const double given = weights_(i);
    if (given > 0) least = std::min(least, given), largest = std::max(largest, given);
  }
  per_weight_ = 1 / power_of_two(largest);
  evenness_ = least / largest;

  std::vector<DoubleWord> sums(count);
  with_unrolled<2>(ways, [&](auto ways) {
    for (Index i = 0; i < rows; ++i) {
      const double own = weight(i);
      for (Index way = 0; way < ways; ++way) {
        const Index at = level(way, i), low = way == 0 ? 0 : first, high = way == 0 ? first : count;
        require(low <= at && at < high, "a level is out of range");
        accumulate(sums[at], {own, 0});
      }
    }
  });
  for (Index j = 0; j < count; ++j) totals_[j] = sums[j].hi + sums[j].lo;
}

}  // namespace linreg::panel
