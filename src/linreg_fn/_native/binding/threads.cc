// Sharing tasks among threads, and stopping them.
#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "binding/call.h"

namespace linreg {
namespace {

// The flag of the call that this thread works for, and its watch if this thread made the call.
thread_local const std::atomic<bool>* own_stopped = nullptr;
thread_local Watch* own_watch = nullptr;

// A thread that starts late finds no task left, and touches only this, which it keeps alive.
struct Queue {
  const std::function<void(Index)>* task;
  Index tasks;
  const std::atomic<bool>* stopped = own_stopped;
  std::atomic<Index> next{0};
  Index finished = 0;
  std::exception_ptr failure;
  std::mutex mutex;
  std::condition_variable changed;

  void work() {
    IeeeArithmetic ieee;
    for (Index i = next++; i < tasks; i = next++) {
      std::exception_ptr thrown;
      const std::atomic<bool>* const outer = std::exchange(own_stopped, stopped);
      Index settled = 1;
      try {
        look_for_interrupt();
        (*task)(i);
      } catch (...) {
        thrown = std::current_exception();
        settled += std::max<Index>(0, tasks - next.exchange(tasks));  // The rest never begin.
      }
      own_stopped = outer;
      std::lock_guard<std::mutex> lock(mutex);
      if (!failure) failure = thrown;
      if ((finished += settled) == tasks) changed.notify_one();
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
  while (!queue->changed.wait_for(lock, Watch::kPeriod, [&] { return queue->finished == tasks; })) {
    lock.unlock();
    if (own_watch) own_watch->ask_if_due();
    lock.lock();
  }
  if (queue->failure) std::rethrow_exception(queue->failure);
}

void look_for_interrupt() {
  work_before_look = kWorkBetweenLooks;
  if (own_watch) own_watch->ask_if_due();
  if (own_stopped && *own_stopped) throw std::runtime_error("the call was interrupted");
}

Watch::Watch(std::function<bool()> interrupted)
    : interrupted_(std::move(interrupted)), due_(std::chrono::steady_clock::now() + kPeriod) {
  own_watch = this, own_stopped = &stopped_;
}

Watch::~Watch() { own_watch = nullptr, own_stopped = nullptr; }

void Watch::ask_if_due() {
  if (stopped_ || std::chrono::steady_clock::now() < due_) return;
  // Asking runs the handlers of signals, which may make calls of their own.
  own_watch = nullptr, own_stopped = nullptr;
  stopped_ = interrupted_();
  own_watch = this, own_stopped = &stopped_;
  due_ = std::chrono::steady_clock::now() + kPeriod;
}

struct Pool::Jobs {
  std::deque<std::function<void()>> waiting;
  bool over = false;
  std::mutex mutex;
  std::condition_variable changed;

  // The next job, or none once the pool has ended.
  std::function<void()> take() {
    std::unique_lock<std::mutex> lock(mutex);
    changed.wait(lock, [&] { return over || !waiting.empty(); });
    if (over) return nullptr;
    std::function<void()> job = std::move(waiting.front());
    waiting.pop_front();
    return job;
  }
};

void Pool::schedule(std::function<void()> job) {
  if (!jobs_) jobs_ = std::make_shared<Jobs>();
  {
    std::lock_guard<std::mutex> lock(jobs_->mutex);
    jobs_->waiting.push_back(std::move(job));
  }
  if (unstarted_-- <= 0) return jobs_->changed.notify_one();
  std::thread([jobs = jobs_] {
    while (const std::function<void()> next = jobs->take()) next();
  }).detach();
}

Pool::~Pool() {
  if (!jobs_) return;
  std::lock_guard<std::mutex> lock(jobs_->mutex);
  jobs_->over = true;
  jobs_->changed.notify_all();
}

}  // namespace linreg
