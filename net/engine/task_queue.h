// A TaskQueue holds the tasks that other threads have left for one engine. Any thread may call it.
// Each task stands for a chunk, a call or a tree that exists anyway, which bounds their number.
#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "memory/ring_queue.h"

namespace banyan::net {

class TaskQueue {
 public:
  using Task = absl::AnyInvocable<void()>;

  // `wake` gives the engine a turn.
  explicit TaskQueue(std::function<void()> wake) : wake_(std::move(wake)) {}

  void Push(Task task) {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    tasks_.push_back(std::move(task));
    if (tasks_.size() == 1) wake_();
  }

  // Only the queue's engine calls Run and Close. Run runs the tasks that are there, in order, for
  // as long as `may_go_on` holds, and returns whether it ran any.
  bool Run(absl::FunctionRef<bool()> may_go_on) {
    TakeArrivals(false);
    const bool any = !taken_.empty() && may_go_on();
    while (!taken_.empty() && may_go_on()) taken_.Pop()();
    return any;
  }

  // Drops all tasks, now and from now on.
  void Close() {
    TakeArrivals(true);
    taken_.Clear();
  }

 private:
  void TakeArrivals(bool close) {
    const std::lock_guard lock(mutex_);
    closed_ |= close;
    for (Task& task : tasks_) taken_.Push(std::move(task));
    tasks_.clear();
  }

  const std::function<void()> wake_;
  memory::RingQueue<Task> taken_;
  std::mutex mutex_;
  std::vector<Task> tasks_;
  bool closed_ = false;
};

}  // namespace banyan::net
