// A CostMeter measures what frames cost a member: a least-squares fit of its thread's processor
// time to the frames and bytes that it moved, and how fast chunks arrive. Old samples fade.
#pragma once

#include <cstddef>

#include "absl/time/time.h"
#include "net/wire/path_cost.h"

namespace banyan::net {

class CostMeter {
 public:
  void CountFrame() { ++frames_; }
  void CountBytes(size_t bytes) {
    bytes_ += static_cast<double>(bytes);
    total_bytes_ += bytes;
  }
  uint64_t total_bytes() const { return total_bytes_; }
  void CountArrival(size_t bytes, absl::Duration time);

  // Charges the processor time since the last sample to what has been counted since, if anything.
  void EndTurn(absl::Duration thread_time);
  absl::Duration longest_turn() const { return longest_turn_; }

  // Takes the thread's totals so far: on a processor, and ready but waiting for one.
  void SampleWaiting(absl::Duration running, absl::Duration waiting);

  StageCost Estimate() const;

 private:
  double frames_ = 0;
  double bytes_ = 0;
  uint64_t total_bytes_ = 0;
  // These are the thread's time at the last sample, and at the end of the last turn.
  absl::Duration thread_time_ = absl::InfiniteDuration();
  absl::Duration turn_ended_ = absl::InfiniteDuration();
  absl::Duration longest_turn_;

  // These are the sums of the normal equations, over frames f, bytes b and time t.
  double ff_ = 0;
  double fb_ = 0;
  double bb_ = 0;
  double ft_ = 0;
  double bt_ = 0;

  double arrived_bytes_ = 0;
  double arrival_seconds_ = 0;

  absl::Duration running_;
  absl::Duration waiting_;
  double recent_running_ = 0;
  double recent_waiting_ = 0;
};

}  // namespace banyan::net
