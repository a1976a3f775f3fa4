// Checking a call against its kernel's signature, and running it for each member of its batch.
#pragma once

#include <cfenv>
#include <string_view>
#include <vector>

#include "kernel.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace linreg {

// An array as Python or XLA hands it over, batch axes first.
struct Buffer {
  Type type;
  char* data;
  std::size_t rank;
  const Index* shape;
  const Index* strides;  // In bytes, or null in row order.

  Index stride(std::size_t axis) const {
    if (strides) return strides[axis];
    Index bytes = size_of(type);
    while (++axis < rank) bytes *= shape[axis];
    return bytes;
  }
};

// `buffers` are the arguments and then the results, less those whose bit is set in `absent`. Each
// has the batch axes of the results; an argument that the batch shares has length 1 there.
void run_kernel(std::string_view name, const std::vector<Buffer>& buffers, std::size_t arguments,
                std::uint64_t absent, const std::vector<Index>& options, const Threads& threads);

// XLA's threads flush subnormal numbers to zero, and Python's do not. Both must give the same bits.
class IeeeArithmetic {
#if defined(__x86_64__)  // The standard calls take as long as a small fit there.
 public:
  IeeeArithmetic() { _mm_setcsr(_MM_MASK_MASK); }
  ~IeeeArithmetic() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#else
 public:
  IeeeArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~IeeeArithmetic() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

// The handler that XLA calls.
void* xla_handler();

}  // namespace linreg
