// A burst measures a path's rate, by sending another member all that it takes for a short time. It
// has connections of its own, one for each flow, which prove the token as any others do.
//
// The sender keeps a window of kBurst frames under way. The receiver answers each turn's frames
// with one kBurstAck, which has their count for its value and the receiver's clock in its payload,
// so a queue on the way back changes nothing. Both classes belong to the home engine's thread.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "memory/buffer_pool.h"
#include "memory/ring_queue.h"
#include "net/transport/transport.h"
#include "proto/control.pb.h"

namespace banyan::net {

class BurstSender {
 public:
  // An Answer gets word that the sender is ready, and later the result.
  using Answer = std::function<void(proto::Probed)>;

  // The transport and the pool outlive the sender.
  BurstSender(Transport& transport, memory::BufferPool& pool, const proto::Probe& order,
              Answer answer, absl::Time now);
  BurstSender(const BurstSender&) = delete;
  BurstSender& operator=(const BurstSender&) = delete;
  ~BurstSender();

  void OnAck(ConnectionId connection, const Frame& ack);
  // The sender must have said that it is ready.
  Carrier carrier() const;
  void Go(uint64_t ticket, absl::Time now);
  // Returns when to call again, or nothing once the burst is over.
  std::optional<absl::Time> Advance(absl::Time now);

 private:
  enum class Stage { kDialing, kReady, kSending, kDraining };
  struct Sent {
    absl::Time at;
    uint64_t bytes = 0;
  };
  struct Path {
    ConnectionId connection;
    bool answered = false;
    memory::RingQueue<Sent> under_way;  // The window bounds this queue.
  };

  void GrowWindow(absl::Time now);
  void Fill(absl::Time now);
  proto::Probed Result() const;

  Transport& transport_;
  const uint64_t ticket_;
  const absl::Duration duration_;
  const bool finds_window_;
  const Answer answer_;
  uint64_t window_;
  memory::Payload zeros_;
  std::vector<Path> paths_;

  Stage stage_ = Stage::kDialing;
  absl::Time stage_ends_at_;
  absl::Time grow_at_;
  uint64_t sent_bytes_ = 0;
  uint64_t acknowledged_bytes_ = 0;
  // The burst's start does not count. These are the bytes that came later, at each of the
  // receiver's times.
  std::optional<absl::Time> counts_since_;
  absl::Duration counted_for_;
  std::map<absl::Duration, uint64_t> arrivals_;
  // The next fields span the time of sending, at the sender and at the receiver.
  absl::Duration elapsed_;
  ThreadLoad own_before_;
  ThreadLoad own_after_;
  std::optional<ThreadLoad> peer_before_;
  ThreadLoad peer_after_;
};

class BurstReceiver {
 public:
  BurstReceiver(Transport& transport, memory::BufferPool& pool)
      : transport_(transport), pool_(pool) {}

  void OnFrame(ConnectionId connection) { ++unanswered_[connection]; }
  void Advance(absl::Time now);

 private:
  Transport& transport_;
  memory::BufferPool& pool_;
  std::map<ConnectionId, uint32_t> unanswered_;
};

}  // namespace banyan::net
