// A Transport has authenticated, ordered, reliable connections that carry frames. Each engine has
// one transport, which is used as the engine is.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "net/transport/usage.h"
#include "net/wire/dial_target.h"
#include "net/wire/frame.h"
#include "net/wire/path_cost.h"

namespace banyan::net {

// An id is never reused within a transport.
enum class ConnectionId : uint64_t {};

class Transport {
 public:
  // An observer is never called from within a method of the transport. An accepted connection is
  // first heard of with its first frame, after the peer has proved that it holds the token.
  class Observer {
   public:
    // Returns memory of exactly `header.payload_bytes`, which is not 0, to read the payload into.
    // It is not called for a payload that arrives as a view of shared memory.
    virtual memory::Payload Place(ConnectionId connection, const FrameHeader& header) = 0;
    virtual void OnFrame(ConnectionId connection, Frame frame) = 0;
    // OnBroken is not called for a connection that was closed from this side.
    virtual void OnBroken(ConnectionId connection, const absl::Status& cause) = 0;

   protected:
    ~Observer() = default;
  };

  virtual ~Transport() = default;

  virtual void Observe(Observer& observer) = 0;

  // Frames may be sent at once. If the handshake has not ended within `timeout`, the connection
  // breaks.
  virtual ConnectionId Dial(const DialTarget& target, absl::Duration timeout) = 0;

  // Queues a frame, which holds its payload until it has been written, or for a large one until the
  // peer has read it. The sender's credits bound the queue. A connection that is gone ignores it.
  virtual void Send(ConnectionId connection, Frame frame) = 0;

  // Delivers what is queued if the peer takes it within a second, and lets go of every payload.
  // One that a card may still be writing is held until the card has stopped.
  virtual void Close(ConnectionId connection) = 0;
  // Does what Close does, but delivers nothing more.
  virtual void Abort(ConnectionId connection) = 0;

  // The result changes as the next frame comes nearer, so that a slow one is not taken for silence.
  // It is 0 until the peer has answered.
  virtual uint64_t Progress(ConnectionId /*connection*/) const { return 0; }

  // Returns what frames have cost this member lately, or typical values if that is unknown.
  virtual StageCost MeasuredCost() const { return {}; }

  // Returns the most processor time that the member's thread has spent from one turn to the next,
  // to within a millisecond.
  virtual absl::Duration longest_turn() const { return absl::ZeroDuration(); }

  // Whether the connection can send this GPU memory, or receive into it, without the host's help.
  virtual bool Reaches(ConnectionId /*connection*/, const memory::Payload& /*memory*/) {
    return false;
  }

  // The connection must have been dialed from here.
  virtual Carrier CarrierOf(ConnectionId /*connection*/) const { return {}; }
  virtual Outflow OutflowOf(ConnectionId /*connection*/) const { return {}; }
  virtual ThreadLoad load() const { return {}; }
  virtual RdmaUsage rdma_usage() const { return {}; }
};

}  // namespace banyan::net
