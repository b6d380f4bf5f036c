// Small messages over a queue pair, and the credits that keep its receiver ready. Every send, and
// every write that the peer is told of, uses up one of the peer's receives. Its immediate value
// says what it is, and how many receives this side has posted again since the last.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "net/rdma/queue_pair.h"
#include "net/rdma/send_queue.h"

namespace banyan::net {

enum class PacketKind : uint8_t {
  kBytes,     // The packet has the stream's next bytes. With none, it only returns credits.
  kGrants,    // The packet names places for the peer's next payloads.
  kWritten,   // This is no packet, but the end of a write into the oldest such place.
  kFarewell,  // Why the sender is about to disconnect.
};

// A Packet is a buffer of RdmaTerms::kPacketBytes, and the part of it that is in use.
struct Packet {
  uint32_t slot = 0;
  std::span<std::byte> bytes;

  // Returns how many bytes there was room for.
  size_t Append(const void* data, size_t size);
};

class Packets {
 public:
  explicit Packets(Card& card);

  // Posts every receive, and returns their number.
  absl::StatusOr<uint32_t> Open(QueuePair& queue_pair);
  void AddCredits(uint32_t credits) { credits_ += credits; }
  // The queue pair must have been destroyed first.
  void Close();

  // The last credit is kept for returning credits, or both sides could be left without.
  bool can_send() const { return credits_ > 1 && queue_.room() > 0; }
  bool has_spare() const { return !spare_.empty(); }

  // Returns an empty packet. has_spare must be true.
  Packet TakeSpare();
  // Send and SendWritten require can_send.
  void Send(PacketKind kind, const Packet& packet);
  void SendWritten(ibv_send_wr write, const ibv_sge& source, SendQueue::Hold hold);

  std::pair<PacketKind, Packet> OnReceived(const ibv_wc& completion);
  void Recycle(const Packet& received) { recycled_.push_back(received.slot); }
  // Returns the bytes of the writes that have ended.
  size_t OnSent(const ibv_wc& completion);

  // Posts all that has been gathered. With `finish`, the queue goes on to become empty.
  absl::Status Post(bool finish);

  SendQueue& queue() { return queue_; }

 private:
  std::byte* Slot(uint32_t slot) const;
  ibv_sge Describe(std::span<std::byte> bytes) const;
  void Notify(PacketKind kind, ibv_send_wr request, const ibv_sge& source, SendQueue::Hold hold);
  absl::Status PostReceives();

  Card& card_;
  const uint32_t receives_;
  QueuePair* queue_pair_ = nullptr;
  // The slots to receive into come first, and then those to send from.
  Registry::Registered slots_;
  SendQueue queue_;
  std::vector<uint32_t> spare_;
  std::vector<uint32_t> recycled_;  // The peer has not been told of these slots.
  std::vector<uint32_t> promised_;  // The peer is about to be told of these slots.
  uint64_t credits_ = 0;
};

}  // namespace banyan::net
