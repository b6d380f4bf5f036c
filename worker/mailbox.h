// Where a worker's callers meet its thread: requests go in through a Mailbox, and results come back
// through a Pending. Any thread may call either.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "net/io/event_loop.h"
#include "worker/protocol/worker_member.h"

namespace banyan {

class Mailbox {
 public:
  using Request = absl::AnyInvocable<void(WorkerMember&)>;

  explicit Mailbox(absl::Duration timeout) : timeout_(timeout) {}

  // Comes before the first Post.
  void Open(EventLoop& loop, WorkerMember& member);

  // Requests run in order on the loop's thread. A burst of them costs one wake-up. One may
  // have to wait, with all that follow it, until the GPU has reached `after`.
  void Post(Request request, std::unique_ptr<gpu::Event> after = nullptr);

  // Has the member see whether the job is stuck. Safe after the member has been destroyed.
  void ReportLongWait();

  // The loop has stopped and the member has ended. From now on requests run on the caller's thread,
  // where the member completes them with its error.
  void OnLoopStopped();

  absl::Duration timeout() const { return timeout_; }

 private:
  struct Posted {
    Request request;
    std::unique_ptr<gpu::Event> after;
    bool urgent = false;  // It passes those that wait.
  };

  void Enqueue(Posted posted);
  void Deliver(Posted& posted);

  const absl::Duration timeout_;
  std::mutex mutex_;
  EventLoop* loop_ = nullptr;  // Null once it has stopped.
  WorkerMember* member_ = nullptr;
  std::vector<Posted> requests_;
};

class Pending {
 public:
  explicit Pending(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}
  explicit Pending(absl::Status status) : status_(std::move(status)) {}

  void Complete(absl::Status status);
  bool done() const;

  // The deadline is the member's: a job in which nothing moves fails, which completes every call.
  absl::Status Wait();

 private:
  const std::shared_ptr<Mailbox> mailbox_;
  mutable std::mutex mutex_;
  std::condition_variable completed_;
  std::optional<absl::Status> status_;
};

using PendingPtr = std::shared_ptr<Pending>;

}  // namespace banyan
