#include "cli/background_thread.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "net/io/signals_blocked.h"

namespace banyan::cli {

struct BackgroundThread::Queue {
  using Task = std::pair<absl::AnyInvocable<void()>, absl::AnyInvocable<void()>>;

  void Serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return !tasks.empty() || loop == nullptr; });
      if (tasks.empty()) return;
      Task& task = tasks.front();
      lock.unlock();
      std::exchange(task.first, nullptr)();
      lock.lock();
      if (loop != nullptr) loop->Post(std::move(task.second));
      tasks.pop_front();
      changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  net::EventLoop* loop = nullptr;  // The loop is set until the owner goes.
  std::deque<Task> tasks;          // The first task is the one that is running.
};

BackgroundThread::BackgroundThread(net::EventLoop& loop) : queue_(std::make_shared<Queue>()) {
  queue_->loop = &loop;
  const net::SignalsBlocked blocked;
  thread_ = std::thread([queue = queue_] { queue->Serve(); });
}

BackgroundThread::~BackgroundThread() {
  std::unique_lock lock(queue_->mutex);
  queue_->loop = nullptr;
  queue_->changed.notify_all();
  const bool idle = queue_->changed.wait_for(lock, std::chrono::seconds(10),
                                             [&] { return queue_->tasks.empty(); });
  lock.unlock();
  idle ? thread_.join() : thread_.detach();
}

void BackgroundThread::Run(absl::AnyInvocable<void()> work, absl::AnyInvocable<void()> then) {
  const std::lock_guard lock(queue_->mutex);
  queue_->tasks.emplace_back(std::move(work), std::move(then));
  queue_->changed.notify_all();
}

}  // namespace banyan::cli
