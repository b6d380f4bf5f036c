// The tasks that other threads have left for one engine. Any thread may call it. Each task stands
// for a chunk, a call or a tree that exists anyway, which bounds their number.
#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"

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

  // Runs the tasks that are there, in order, and returns whether there were any.
  bool Run() {
    std::vector<Task> tasks = Take(false);
    for (Task& task : tasks) std::exchange(task, nullptr)();
    return !tasks.empty();
  }

  // Drops all tasks, now and from now on.
  void Close() { Take(true); }

 private:
  std::vector<Task> Take(bool close) {
    const std::lock_guard lock(mutex_);
    closed_ |= close;
    return std::exchange(tasks_, {});
  }

  const std::function<void()> wake_;
  std::mutex mutex_;
  std::vector<Task> tasks_;
  bool closed_ = false;
};

}  // namespace banyan::net
