// Checking a call against its kernel's signature, and running it for each member of its batch.
#pragma once

#include <cfenv>
#include <string_view>
#include <vector>

#include "kernel.h"

namespace linreg {

// An array as Python or XLA hands it over, batch axes first. Strides are in bytes.
struct Buffer {
  Type type;
  char* data;
  std::vector<Index> shape, strides;
};

// `buffers` are the arguments and then the results, less those whose bit is set in `absent`. Each
// has the batch axes of the results; an argument that the batch shares has length 1 there.
void run_kernel(std::string_view name, const std::vector<Buffer>& buffers, std::size_t arguments,
                std::uint64_t absent, const std::vector<Index>& options, const Threads& threads);

// XLA's threads flush subnormal numbers to zero, and Python's do not. Both must give the same bits.
class IeeeArithmetic {
 public:
  IeeeArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~IeeeArithmetic() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

// The handler that XLA calls.
void* xla_handler();

}  // namespace linreg
