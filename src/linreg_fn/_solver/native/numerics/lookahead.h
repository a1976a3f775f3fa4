// Asking the cache for the rows that come next, while the present ones are being summed.
#pragma once

#include "numerics/simd.h"

namespace linreg {

constexpr Index kCacheLine = 64;

// A walk over `runs` runs of memory, each of `length` bytes and `stride` after the last. An inner
// loop takes one step a turn, since a processor drops the requests that come in a burst.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const char* first, Index runs, Index length, Index stride)
      : run_(first), runs_(runs), length_(length), stride_(stride) {}

  LINREG_INLINE void step() {
    if (runs_ == 0) return;
    __builtin_prefetch(run_ + at_, 0, 2);
    at_ += kCacheLine;
    if (at_ < length_) return;
    at_ = 0;
    if (--runs_) run_ += stride_;
  }

 private:
  const char* run_ = nullptr;
  Index runs_ = 0, length_ = 0, stride_ = 0, at_ = 0;
};

}  // namespace linreg
