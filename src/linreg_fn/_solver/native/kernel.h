// What the binding and the kernels know of each other. Nothing here depends on Python or on XLA.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <vector>

namespace linreg {

using Index = std::int64_t;

// The threads that a call may use. The default is the calling thread alone.
struct Threads {
  Index count = 1;
  std::function<void(std::function<void()>)> start;  // Runs its argument on another thread.
};

void share_tasks(const Threads& threads, Index tasks, const std::function<void(Index)>& task);

// Runs task(0), ..., task(tasks − 1) in any order, and rethrows the first exception. For the same
// bits on any number of threads, each task must write to a place of its own.
template <class Task>
void parallel_for(const Threads& threads, Index tasks, Task task) {
  if (threads.count > 1 && tasks > 1) return share_tasks(threads, tasks, task);
  for (Index i = 0; i < tasks; ++i) task(i);
}

enum class Type { kBool, kInt32, kUInt32, kInt64, kFloat32, kFloat64 };

constexpr Index size_of(Type type) {
  return type == Type::kBool ? 1 : type == Type::kInt64 || type == Type::kFloat64 ? 8 : 4;
}

// An argument or a result, without its batch axes. Strides are in bytes; results are contiguous.
struct Array {
  static constexpr int kMaxRank = 4;

  bool present = false;
  Type type = Type::kFloat64;
  char* data = nullptr;
  Index shape[kMaxRank] = {1, 1, 1, 1};
  Index strides[kMaxRank] = {0, 0, 0, 0};

  template <class T>
  T& at(Index i = 0, Index j = 0, Index k = 0, Index l = 0) const {
    return *reinterpret_cast<T*>(data + i * strides[0] + j * strides[1] + k * strides[2] +
                                 l * strides[3]);
  }
};

// One member of a batch. The arrays have been checked against the kernel's signature.
struct Call {
  const Array* arguments;
  const Array* results;
  const std::vector<Index>& options;
  const Threads& threads;
};

// A signature reads "f(n,p) b(p)? -> f(p) i()": a type and the names of the axes, for each argument
// and each result. An axis that is a digit has that length, and "?" marks what may be absent.
//   f  float32 or float64, the same throughout    d  float64    b  bool
//   i  int32                                      u  uint32     l  int64
struct Kernel {
  const char* name;
  const char* signature;
  std::size_t options;  // How many integers it takes beside its arrays.
  void (*run)(const Call&);
};

// Every kernel of the engine.
std::vector<Kernel> kernels();

// For what a signature cannot say, such as the range of an index. It becomes a Python error.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace linreg
