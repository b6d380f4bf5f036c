// A MulticastSender signs frames into a stream of bytes, paces that out in batches of datagrams,
// and sends again what receivers lack. It holds each payload until all have taken it.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/units.h"
#include "memory/ring_queue.h"
#include "net/multicast/congestion_control.h"
#include "net/multicast/datagrams.h"
#include "net/multicast/receipt.h"
#include "net/multicast/route.h"
#include "net/multicast/seal.h"

namespace banyan::net {

class MulticastSender {
 public:
  MulticastSender(Seal seal, std::unique_ptr<DatagramNetwork::Outlet> outlet, uint64_t window_bytes,
                  uint32_t lanes, MulticastUsage& usage);

  // Nothing is sent before Start.
  absl::Status Start(MulticastRoute route);
  // The receivers' credits bound what waits here. The highest lane goes first.
  void Add(Frame frame) { waiting_[frame.header.lane].Push(std::move(frame)); }
  void OnReceipt(const Receipt& receipt);

  // Sends what is due at the granted rate, and returns when to call again. An error is the
  // outlet's.
  absl::StatusOr<absl::Time> Pump(Rate grant, absl::Time now);
  // Returns a mark, if one is due.
  std::optional<Mark> TakeMark(absl::Time now);
  absl::Time mark_due() const;

 private:
  struct Sealed {
    uint64_t offset = 0;
    SealedHeader header;
    memory::Payload payload;

    uint64_t end() const { return offset + sizeof header + payload.size(); }
  };

  void SealUpTo(uint64_t offset);
  absl::StatusOr<bool> Send(ByteRanges::Range range, std::string_view route);
  void Append(ByteRanges::Range range);

  Seal seal_;
  const std::unique_ptr<DatagramNetwork::Outlet> outlet_;
  const uint64_t span_;
  MulticastUsage& usage_;

  MulticastRoute route_;
  std::string whole_route_;  // The route is empty until Start.
  size_t piece_bytes_ = 0;
  size_t max_pieces_ = 0;  // A batch has at most this many pieces.
  CongestionControl congestion_{0};

  std::vector<memory::RingQueue<Frame>> waiting_;  // The queues are indexed by lane.
  std::deque<Sealed> held_;
  Gaps repairs_;
  // Each of these four offsets is at or above the one before.
  uint64_t taken_ = 0;
  uint64_t seen_ = 0;
  uint64_t sent_ = 0;
  uint64_t sealed_ = 0;

  absl::Time free_at_ = absl::InfinitePast();
  absl::Time sent_at_;
  absl::Time marked_at_;
  uint64_t marked_ = 0;
  std::string batch_;
};

}  // namespace banyan::net
