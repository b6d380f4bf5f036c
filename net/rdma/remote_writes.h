// The two ends of large payloads' way over a queue pair. The receiver grants a place for each, in
// the order of their announcement, and the sender writes it there. A grant opens exactly that place
// to exactly that peer, through a memory window that is closed again once the write has landed.
// Where there can be no window, it has the key of the registration that the place lies in.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "net/rdma/packets.h"

namespace banyan::net {

struct Grant {
  uint64_t address = 0;
  uint32_t key = 0;
  uint32_t bytes = 0;
};

class Departures {
 public:
  explicit Departures(Card& card) : card_(card) {}

  void set_message_bytes(uint32_t bytes) { message_bytes_ = bytes; }

  void Offer(memory::Payload payload) { offered_.Push(std::move(payload)); }
  absl::Status OnGrants(std::span<const std::byte> grants);
  // Writes what has been granted, as far as credits and the queue allow. It returns true where it
  // has stopped early, so that other work may come in between.
  absl::StatusOr<bool> Advance(Packets& packets);

  bool empty() const { return offered_.empty(); }
  void Clear();

 private:
  absl::Status Prepare(const memory::Payload& payload);

  Card& card_;
  uint32_t message_bytes_ = 0;
  memory::RingQueue<memory::Payload> offered_;
  memory::RingQueue<Grant> grants_;  // These grants are for the oldest offers.
  Registry::Registered source_;      // What is left to write of the oldest, once it has begun.
};

class Landings {
 public:
  explicit Landings(Card& card) : card_(card) {}

  void Expect(memory::Payload place) { expected_.Push(std::move(place)); }
  // Closes the windows of what has landed, and grants places.
  absl::Status Advance(Packets& packets);
  absl::Status OnWritten();

  bool has_requests() const { return !expected_.empty() || !to_close_.empty(); }
  bool any_landed() const { return landed_ > 0; }
  // How many have landed since the last call.
  size_t TakeLanded() { return std::exchange(landed_, 0); }

  // It is for a queue pair that has been disconnected. Its windows must go before it does, and the
  // memory behind them after.
  void CloseWindows();
  void Clear();

 private:
  struct Landing {
    memory::Payload place;
    memory::Payload exposed;  // The place itself, unless it is staged.
    uint32_t key = 0;
    Owned<ibv_mw> window;  // It may be null.
  };

  absl::StatusOr<Grant> Expose(Landing& landing, SendQueue& queue);

  Card& card_;
  memory::RingQueue<memory::Payload> expected_;
  memory::RingQueue<Landing> granted_;
  memory::RingQueue<Landing> to_close_;
  memory::RingQueue<Owned<ibv_mw>> spare_windows_;
  size_t landed_ = 0;
};

}  // namespace banyan::net
