// The two ends of one direction of one stream: credits bound the receiver's memory, and pacing
// holds the sender to its grant. Frames without tensor data need no credit and are not paced.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/time/time.h"
#include "base/units.h"
#include "memory/buffer_pool.h"
#include "net/wire/frame.h"
#include "net/wire/tree_part.h"

namespace banyan::net {

inline uint64_t CreditCost(const Frame& frame) {
  if (!frame.carries_tensor()) return 0;
  const int least = frame.header.type == FrameType::kData ? frame.header.min_cost_log2 % 32 : 0;
  return std::max<uint64_t>(memory::BufferPool::Footprint(frame.payload.size()), 1U << least);
}

// All lanes of a stream share one Pacer.
class Pacer {
 public:
  absl::Time free_at() const { return free_at_; }

  void StartRound() { starts_round_ = true; }
  // With no `rate`, nothing is paced.
  void Spend(const Frame& frame, std::optional<Rate> rate, absl::Time now);

 private:
  absl::Time free_at_ = absl::InfinitePast();
  bool starts_round_ = false;
};

class SendWindow {
 public:
  explicit SendWindow(uint64_t window_bytes) : credit_(window_bytes) {}

  // Returns when a frame of this cost may go, which is never until credit comes back.
  absl::Time ReadyAt(uint64_t cost, const Pacer& pacer) const {
    if (cost == 0) return absl::InfinitePast();
    return Covers(cost) ? pacer.free_at() : absl::InfiniteFuture();
  }
  bool Covers(uint64_t cost) const { return cost <= credit_; }

  void Spend(const Frame& frame) { credit_ -= CreditCost(frame); }
  void Refund(uint64_t bytes) { credit_ += bytes; }

 private:
  uint64_t credit_;
};

class ReceiveWindow {
 public:
  explicit ReceiveWindow(uint64_t window_bytes) : window_(window_bytes) {}

  // Returns false where the sender had no credit for this cost.
  [[nodiscard]] bool Admit(uint64_t cost) {
    if (held_ + freed_ + cost > window_) return false;
    held_ += cost;
    return true;
  }

  void Free(uint64_t cost) {
    held_ -= cost;
    freed_ += cost;
  }

  // Returns the credit to send back now. It goes in batches, so this is mostly 0.
  uint64_t TakeCredit() { return freed_ >= batch() ? std::exchange(freed_, 0) : 0; }

  // Whether the sender may be unable to send its next chunk for as long as `kept` bytes stay here.
  // Both a batch of credit that is not yet due and a chunk are at most a quarter of the window.
  bool Starves(uint64_t kept) const { return kept > window_ - 2 * batch(); }

 private:
  uint64_t batch() const { return window_ / kChunksPerWindow; }

  uint64_t window_;
  uint64_t held_ = 0;
  uint64_t freed_ = 0;
};

}  // namespace banyan::net
