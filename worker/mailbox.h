// A Mailbox takes callers' requests to a worker's thread. Any thread may call it.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "net/io/event_loop.h"
#include "worker/protocol/worker_member.h"

namespace banyan::worker {

class Mailbox {
 public:
  using Request = absl::AnyInvocable<void(WorkerMember&)>;

  // Open must be called before the first Post.
  void Open(net::EventLoop& loop, WorkerMember& member);

  // Requests run in order on the loop's thread. A burst of them costs one wake-up. One may
  // have to wait, with all that follow it, until the GPU has reached `after`.
  void Post(Request request, std::unique_ptr<gpu::Event> after = nullptr);

  // The request overtakes those that wait, and is dropped once the loop has stopped.
  void PostUrgently(Request request);

  // The loop has stopped and the member has ended. From now on requests run on the caller's thread,
  // where the member completes them with its error.
  void OnLoopStopped();

 private:
  struct Posted {
    Request request;
    std::unique_ptr<gpu::Event> after;
    bool urgent = false;  // The request overtakes those that wait.
  };

  void Enqueue(Posted posted);
  void Deliver(Posted& posted);

  std::mutex mutex_;
  net::EventLoop* loop_ = nullptr;  // The pointer is null once the loop has stopped.
  WorkerMember* member_ = nullptr;
  std::vector<Posted> requests_;
};

}  // namespace banyan::worker
