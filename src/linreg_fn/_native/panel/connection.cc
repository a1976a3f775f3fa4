// Connected sets of levels, by union and find.
#include <algorithm>

#include "panel/kernels.h"

namespace linreg::panel {
namespace {

constexpr int kUnused = -1;

// Trees over the levels of the second way. A root is the least level of its tree.
class Forest {
 public:
  explicit Forest(Index levels) : parent_(levels, kUnused) {}

  void use(int level) {
    if (parent_[level] == kUnused) parent_[level] = level;
  }

  // Each search halves its path.
  int root(int level) {
    if (level == kUnused || parent_[level] == kUnused) return kUnused;
    while (parent_[level] != level) level = parent_[level] = parent_[parent_[level]];
    return level;
  }

  void join(int one, int other) {
    if (parent_[one] == parent_[other]) return;
    const int a = root(one), b = root(other);
    parent_[std::max(a, b)] = std::min(a, b);
  }

 private:
  std::vector<int> parent_;
};

}  // namespace

void connected_sets(const Call& call) {
  const Array first = call.arguments[0], second = call.arguments[1], live = call.arguments[2];
  const Array &of_first = call.results[0], &of_second = call.results[1];
  const Index firsts = of_first.shape[0], seconds = of_second.shape[0];

  // Each level of the first way joins its levels of the second to the first that it met.
  Forest forest(seconds);
  std::vector<int> met(firsts, kUnused);
  for (Index i = 0; i < live.shape[0]; ++i) {
    if (!live.at<char>(i)) continue;
    const int a = first.at<int>(i), b = second.at<int>(i);
    require(0 <= a && a < firsts && 0 <= b && b < seconds, "a code is out of range");
    forest.use(b);
    if (met[a] == kUnused) met[a] = b;
    forest.join(met[a], b);
  }
  for (int a = 0; a < firsts; ++a) of_first.at<int>(a) = forest.root(met[a]);
  for (int b = 0; b < seconds; ++b) of_second.at<int>(b) = forest.root(b);
}

}  // namespace linreg::panel
