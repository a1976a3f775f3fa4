// Asking the cache for the rows that come next, while the present ones are being summed.
#pragma once

#include <algorithm>

#include "numerics/simd.h"

namespace linreg {

constexpr Index kCacheLine = 64;

// A walk over `runs` runs of memory, each of `length` bytes and `stride` after the last. An inner
// loop asks for at most one line a turn, since requests that outrun the memory stall it.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const char* first, Index runs, Index length, Index stride)
      : run_(first), runs_(runs), length_(length), stride_(stride) {}

  // Slows the walk to last for most of so many vectors of work.
  void spread_over(Index vectors) {
    pace_ = runs_ * length_ * 9 / std::max<Index>(1, 8 * vectors) + 1;
  }

  // Calls turn(0), ..., turn(turns − 1), which work on `vectors` vectors each, and walks meanwhile.
  template <class Turn>
  LINREG_INLINE void during(Index turns, Index vectors, Turn turn) {
    for (Index l = 0; l < turns;) {
      // The innermost loop has no registers for the walk, so it gets a straight stretch of it.
      const char* at = runs_ ? run_ + at_ : reinterpret_cast<const char*>(this);
      const Index end = runs_ ? std::min(turns, l + kStretch) : turns;
      const Index step = runs_ ? advance(end - l, vectors) : 0;
      for (; l < end; ++l, at += step) {
        __builtin_prefetch(at, 0, 2);
        turn(l);
      }
    }
  }

 private:
  static constexpr Index kStretch = 16;

  // Takes so many steps within this run, and returns their size.
  LINREG_INLINE Index advance(Index steps, Index vectors) {
    const Index step = std::min({kCacheLine, vectors * pace_, (length_ - at_) / kStretch + 1});
    at_ += steps * step;
    if (at_ >= length_) {
      at_ = 0;
      if (--runs_) run_ += stride_;
    }
    return step;
  }

  const char* run_ = nullptr;
  Index runs_ = 0, length_ = 0, stride_ = 0, at_ = 0, pace_ = kCacheLine;
};

}  // namespace linreg
