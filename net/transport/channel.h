// A Channel is a stream of bytes in each direction, which never blocks: a TCP socket, two rings in
// shared memory, or an RDMA queue pair. A Flow owns it. One that is still being set up takes and
// gives no bytes, and one that could not be set up fails its next Read.
#pragma once

#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "net/wire/frame.h"

namespace banyan::net {

enum Direction : size_t { kRead, kWrite };

class Channel {
 public:
  class Waiter {
   public:
    // OnReady may be called when there is nothing to do yet.
    virtual void OnReady(Direction direction) = 0;

   protected:
    ~Waiter() = default;
  };

  virtual ~Channel() = default;

  // Reads into the vectors or writes from them, and returns the bytes moved. Fewer than asked for
  // means that the rest would block.
  virtual absl::StatusOr<size_t> Move(Direction direction, std::span<iovec> vectors) = 0;

  // Whether Splice sends pages without a copy.
  virtual bool lends_pages() const { return false; }
  // Writes `copied` and then `lent`, as Move does. The peer may read the pages of `lent` at any
  // later time.
  virtual absl::StatusOr<size_t> Splice(std::span<iovec> /*copied*/, std::span<iovec> /*lent*/) {
    return ProtocolError("this channel lends no pages");
  }
  // Closes a channel that has lent pages, and drops all that it has yet to send. `done` runs
  // once no card of this machine can read them any more.
  virtual void Recall(absl::AnyInvocable<void()> /*done*/) {}
  // Whether the peer has recalled its pages, as far as word of that has come.
  virtual bool WasReset() { return false; }
  // Reading need not be ready before so many bytes have come.
  virtual void ExpectAtLeast(size_t /*bytes*/) {}
  // Returns how many of the expected bytes have come.
  virtual size_t Unread() { return 0; }
  // Returns 0 where the round trip is unknown.
  virtual absl::Duration round_trip() const { return absl::ZeroDuration(); }

  // Returns advice for a peer that never answers.
  virtual std::string_view advice() const {
    return "check firewalls, and the peer's --advertise or --interface";
  }

  // Tells `waiter` once, and never from within this call.
  void Await(Direction direction, std::shared_ptr<Waiter> waiter) {
    if (std::exchange(waiters_[direction], std::move(waiter)) == nullptr) Watch(direction);
  }

  // Lends a payload through memory that the peer can read, if there is any, and returns its slot.
  virtual std::optional<size_t> Lend(const memory::Payload& /*payload*/) { return std::nullopt; }
  // Returns the payload that the peer has lent in this slot.
  virtual absl::StatusOr<memory::Payload> Borrow(size_t /*slot*/) {
    return ProtocolError("this channel lends no chunks");
  }

  // Takes a payload, if the channel can write into the peer's memory. The stream must announce it.
  virtual bool Offer(const memory::Payload& /*payload*/) { return false; }
  // Whether Offer, or Expect, would have the card use this GPU memory itself.
  virtual bool Reaches(const memory::Payload& /*memory*/) { return false; }
  // Names the place for the next payload that the peer has announced.
  virtual absl::Status Expect(const memory::Payload& /*place*/) {
    return ProtocolError("a payload was announced on a socket");
  }
  // Returns how many more announced payloads have landed, oldest first. Any makes reading ready.
  virtual size_t TakeLanded() { return 0; }

  // Returns the bytes written that have not reached the peer yet.
  virtual size_t Backlog() = 0;
  virtual bool over_tcp() const { return false; }
  // Returns the total time in which the peer has had no room for more, if the channel can tell.
  virtual std::optional<absl::Duration> HeldByPeer() { return std::nullopt; }
  // The peer reads what has been written, and then an error.
  virtual void EndWrites() = 0;

  // No Move is under way, and none follows.
  void Close() {
    waiters_ = {};
    Release();
  }

 protected:
  // Has Wake called when the direction is ready.
  virtual void Watch(Direction direction) = 0;
  virtual void Release() = 0;

  void Wake(Direction direction) {
    if (const std::shared_ptr<Waiter> waiter = std::exchange(waiters_[direction], nullptr)) {
      waiter->OnReady(direction);
    }
  }

 private:
  std::array<std::shared_ptr<Waiter>, 2> waiters_;
};

inline size_t BytesIn(std::span<const iovec> vectors) {
  size_t bytes = 0;
  for (const iovec& vector : vectors) bytes += vector.iov_len;
  return bytes;
}

inline absl::Status PeerClosed() {
  return absl::UnavailableError("the peer closed the connection");
}

}  // namespace banyan::net
