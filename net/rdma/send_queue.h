// A SendQueue is the sending half of a queue pair. Requests are gathered and posted with one call,
// and few of them are signalled: a completion stands for all the requests before it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "memory/payload.h"
#include "memory/ring_queue.h"
#include "net/rdma/verbs.h"
#include "net/transport/usage.h"

namespace banyan::net {

class SendQueue {
 public:
  // A Hold is what is in use until a request has completed.
  struct Hold {
    memory::Payload memory;
    std::optional<uint32_t> packet;
    size_t written_bytes = 0;
  };

  // At least one in `signal_period` requests is signalled, which must be at most half of `depth`.
  SendQueue(uint32_t depth, uint32_t signal_period, RdmaUsage& usage)
      : depth_(depth), signal_period_(signal_period), usage_(usage) {}

  size_t room() const { return depth_ - holds_.size(); }
  bool empty() const { return holds_.empty(); }
  // Whether the queue will become empty with nothing more added.
  bool drains() const { return unsignalled_ == 0; }

  // The queue must have room. An empty `source` stands for none.
  void Add(const ibv_send_wr& request, const ibv_sge& source, Hold hold);
  // Signals the last request if it is `urgent`, or if memory waits for it.
  absl::Status Post(ibv_qp& queues, bool urgent);

  void OnCompleted(uint64_t id, absl::FunctionRef<void(const Hold&)> release);
  // The queue pair must have been destroyed first.
  void Clear() { holds_.Clear(); }

 private:
  struct Request {
    ibv_send_wr work;
    ibv_sge source;
  };

  void SignalLast();

  const uint32_t depth_;
  const uint32_t signal_period_;
  RdmaUsage& usage_;
  std::vector<Request> batch_;
  memory::RingQueue<Hold> holds_;  // Each request from the id `completed_` on has a hold.
  uint64_t completed_ = 0;
  uint32_t unsignalled_ = 0;
  size_t unsignalled_bytes_ = 0;  // The unsignalled requests hold this much memory.
};

}  // namespace banyan::net
