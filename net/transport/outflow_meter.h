// An OutflowMeter sees how fast the network takes what a connection's flows send, from samples of
// the bytes that the peer's kernel has yet to acknowledge. It finds the time in which the network
// held the whole connection up, and single flows that switches hash onto a slow path.
//
// Bytes that wait from one sample to the next have waited all that time, so a sender that pauses
// between samples cannot make a network look slow. The meter is a plain value.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "memory/ring_queue.h"
#include "net/transport/usage.h"

namespace banyan::net {

class OutflowMeter {
 public:
  // A receiver may delay its acknowledgement of this much.
  static constexpr uint64_t kSlackBytes = 10'000;

  struct Reading {
    uint64_t written = 0;  // This is the flow's total, with the backlog.
    uint64_t backlog = 0;
    // This is Channel::HeldByPeer. It is needed only where the backlog is above the slack.
    std::optional<absl::Duration> held_by_peer;
  };

  // Each flow keeps its position from one sample to the next. A flow that is not open has nothing.
  void Sample(std::span<const std::optional<Reading>> readings, absl::Duration round_trip,
              absl::Time now);

  // Whether the flow should get no frame, since the others would deliver it sooner.
  bool Avoids(size_t flow) const { return flow < flows_.size() && flows_[flow].avoided; }
  // Whether another sample could show anything, though nothing more is written.
  bool waiting() const { return waiting_; }
  const Outflow& outflow() const { return outflow_; }

 private:
  struct Mark {
    absl::Time at;
    uint64_t written = 0;
  };
  struct FlowState {
    bool open = false;
    uint64_t written = 0;
    memory::RingQueue<Mark> unacknowledged;  // The connection's credits bound this queue.
    std::optional<absl::Duration> held_by_peer;
    absl::Duration wait;  // The flow's oldest byte has waited at least this long.

    // A flow that has lagged is avoided for a term, which grows each time that it lags again.
    bool set_back = false;
    absl::Duration lag;
    absl::Duration term;
    absl::Time term_ends_at = absl::InfinitePast();
    bool avoided = false;
  };

  // Returns whether the peer has been out of room since the last sample, or may have been.
  bool Update(FlowState& flow, const Reading& reading, absl::Time now);
  void NoteDelivery(absl::Time written_at, absl::Time now);
  void SetBackLaggards(absl::Time now);

  std::vector<FlowState> flows_;
  absl::Time sampled_at_ = absl::InfinitePast();
  // The youngest bytes that any flow has delivered were written then, and took at most so long.
  absl::Time freshest_ = absl::InfinitePast();
  absl::Duration freshest_took_;
  absl::Time next_return_at_ = absl::InfinitePast();
  bool waiting_ = false;
  Outflow outflow_;
};

}  // namespace banyan::net
