// What the binding and the kernels know of each other. Nothing here depends on Python or on XLA.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <vector>

namespace linreg {

using Index = std::int64_t;

// The threads that a call may use. The default is the calling thread alone.
struct Threads {
  Index count = 1;
  std::function<void(std::function<void()>)> start;  // Runs its argument on another thread.
};

// So many operations take from 20 µs to a few ms, and reading the clock takes 25 ns.
constexpr Index kWorkBetweenLooks = 1 << 20;

inline thread_local Index work_before_look = 0;

// Throws if the user has interrupted the call that this thread works for.
void look_for_interrupt();

// The same, once in a while, at the cost of a subtraction. `work` is about the number of operations
// until the next checkpoint. A loop that can run for long needs one, unless what it calls has one,
// as `parallel_for` and the products of matrix.h do.
inline void checkpoint(Index work) {
  if ((work_before_look -= work) < 0) look_for_interrupt();
}

void share_tasks(const Threads& threads, Index tasks, const std::function<void(Index)>& task);

// Runs task(0), ..., task(tasks − 1) in any order, and rethrows the first exception. For the same
// bits on any number of threads, each task must write to a place of its own.
template <class Task>
void parallel_for(const Threads& threads, Index tasks, Task task) {
  if (threads.count > 1 && tasks > 1) return share_tasks(threads, tasks, task);
  for (Index i = 0; i < tasks; ++i) {
    if (i > 0) checkpoint(kWorkBetweenLooks / 16);
    task(i);
  }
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
  bool shared = true;  // Whether all the members of the batch have this one array.

  template <class T>
  T& at(Index i = 0, Index j = 0, Index k = 0, Index l = 0) const {
    return *reinterpret_cast<T*>(data + i * strides[0] + j * strides[1] + k * strides[2] +
                                 l * strides[3]);
  }

  // Writes an entry of either float type.
  void put(double value, Index i = 0, Index j = 0, Index k = 0) const {
    type == Type::kFloat32 ? at<float>(i, j, k) = value : at<double>(i, j, k) = value;
  }
};

// The members of one call, which may run at the same time.
class Batch {
 public:
  explicit Batch(Index members) : members(members) {}

  const Index members;

  // `make()`, which only the first member to ask for this `key` runs. The others wait for it.
  template <class Make>
  const auto& once(int key, Make make) {
    using Result = decltype(make());
    const std::lock_guard hold(lock_);
    if (!results_[key]) results_[key] = std::make_shared<Result>(make());
    return *static_cast<const Result*>(results_[key].get());
  }

 private:
  std::mutex lock_;
  std::map<int, std::shared_ptr<void>> results_;
};

// One member of a batch. The arrays have been checked against the kernel's signature.
struct Call {
  const Array* arguments;
  const Array* results;
  const std::vector<Index>& options;
  const Threads& threads;
  Batch& batch;
};

// A signature reads "rows.x:f(n,p) ridge:f(p)? intercept -> coef:f(p) rank:i()". An array has a
// name, a type and the names of its axes. An axis that is a digit has that length, and "?" marks
// what may be absent. A bare name is an integer option. Python finds each by its name: an argument
// among the parameters of the kernel's portable twin, and a result among the fields of that twin's
// result.
//   f  float32 or float64, the same throughout    d  float64    b  bool
//   i  int32                                      u  uint32     l  int64
struct Kernel {
  const char* name;
  const char* signature;
  void (*run)(const Call&);
};

// Every kernel of the engine.
std::vector<Kernel> kernels();

// For what a signature cannot say, such as the range of an index. It becomes a Python error.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace linreg
