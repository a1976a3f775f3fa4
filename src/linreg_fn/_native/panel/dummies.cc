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
  double largest = 0;
  for (Index i = 0; i < rows; ++i) largest = std::max(largest, weights_(i));
  per_weight_ = 1 / power_of_two(largest);

  std::vector<DoubleWord> sums(count);
  for (Index way = 0; way < ways; ++way) {
    const Index low = way == 0 ? 0 : first, high = way == 0 ? first : count;
    for (Index i = 0; i < rows; ++i) {
      require(low <= level(way, i) && level(way, i) < high, "a level is out of range");
      accumulate(sums[level(way, i)], {weight(i), 0});
    }
  }
  for (Index j = 0; j < count; ++j) totals_[j] = sums[j].hi + sums[j].lo;
}

}  // namespace linreg::panel
