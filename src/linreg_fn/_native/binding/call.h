// Checking a call against its kernel's signature, and running it for each member of its batch.
#pragma once

#include <atomic>
#include <cfenv>
#include <chrono>
#include <memory>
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

// While it exists, the checkpoints of this thread ask `interrupted` a few times a second. Once that
// says yes they throw, and so do those of the threads that share this one's tasks.
class Watch {
 public:
  // Asking may wait some 5 ms for another thread of Python.
  static constexpr std::chrono::milliseconds kPeriod{200};

  explicit Watch(std::function<bool()> interrupted);
  Watch(const Watch&) = delete;
  ~Watch();

  void ask_if_due();

 private:
  const std::function<bool()> interrupted_;
  std::atomic<bool> stopped_{false};
  std::chrono::steady_clock::time_point due_;
};

// Up to `size` threads, which start on demand and end with the pool. So a forked child lacks none.
class Pool {
 public:
  explicit Pool(Index size) : unstarted_(size) {}
  Pool(const Pool&) = delete;
  ~Pool();

  void schedule(std::function<void()> job);

 private:
  struct Jobs;
  std::shared_ptr<Jobs> jobs_;
  std::atomic<Index> unstarted_;
};

// The handler that XLA calls.
void* xla_handler();

}  // namespace linreg
