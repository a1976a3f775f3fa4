// Sharing tasks among threads.
#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>

#include "binding/call.h"

namespace linreg {
namespace {

// A thread that starts late finds no task left, and touches only this, which it keeps alive.
struct Queue {
  const std::function<void(Index)>* task;
  Index tasks;
  std::atomic<Index> next{0};
  Index finished = 0;
  std::exception_ptr failure;
  std::mutex mutex;
  std::condition_variable changed;

  void work() {
    IeeeArithmetic ieee;
    for (Index i = next++; i < tasks; i = next++) {
      std::exception_ptr thrown;
      try {
        (*task)(i);
      } catch (...) {
        thrown = std::current_exception();
      }
      std::lock_guard<std::mutex> lock(mutex);
      if (!failure) failure = thrown;
      if (++finished == tasks) changed.notify_one();
    }
  }
};

}  // namespace

// The caller takes tasks too, and waits only for those that have begun, so a busy pool cannot
// deadlock it.
void share_tasks(const Threads& threads, Index tasks, const std::function<void(Index)>& task) {
  auto queue = std::make_shared<Queue>();
  queue->task = &task;
  queue->tasks = tasks;
  try {
    for (Index i = 1; i < std::min(threads.count, tasks); ++i) {
      threads.start([queue] { queue->work(); });
    }
  } catch (const std::exception&) {
    // Those that did start do the work of a thread that the system refuses.
  }
  queue->work();
  std::unique_lock<std::mutex> lock(queue->mutex);
  queue->changed.wait(lock, [&] { return queue->finished == tasks; });
  if (queue->failure) std::rethrow_exception(queue->failure);
}

}  // namespace linreg
