// A TransferClient is the part of a process that one kind of transfer begins or ends at, such as a
// worker's rounds or a shard's replication. It is attached to a process's engines for as long as it
// exists, and is called on the home engine's thread.
//
// A client of the tree's root submits kDown and kData frames, and gets those that come up. A chunk
// may reach it in several parts, each of which names its contributors, so the client finishes the
// reduction. A client that has a rank in the tree submits kUp and kRequest frames, and gets the
// frames that come down for that rank. One process may be the root of some trees and have a rank in
// others.
#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "net/wire/closure.h"
#include "net/wire/frame.h"
#include "net/wire/tree_part.h"

namespace banyan::net {

class Engine;

// A FrameSink takes the frames that end at one engine.
class FrameSink {
 public:
  FrameSink(const FrameSink&) = delete;
  FrameSink& operator=(const FrameSink&) = delete;

  // A sink may call the engine's Submit, Close and CloseAll here. An error goes to the observer.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): the overrides keep the frame.
  virtual absl::Status OnTreeFrame(const TreeKey& /*tree*/, Frame /*frame*/) {
    return absl::OkStatus();
  }
  // Whether the chunks that come up to a root must wait for a later turn.
  virtual bool DefersChunks() const { return false; }
  // Returns the final place of a kDown frame's payload, where that is known before it is read. It
  // may be on a GPU only where `direct` says so.
  using Direct = absl::FunctionRef<bool(const memory::Payload&)>;
  virtual memory::Payload PlaceChunk(const FrameHeader& /*header*/, Direct /*direct*/) {
    return {};
  }
  // Does what PlaceChunk does for a kData frame, in host memory.
  virtual memory::Payload PlaceData(const TreeKey& /*tree*/, const FrameHeader& /*header*/) {
    return {};
  }

 protected:
  FrameSink() = default;
  ~FrameSink() = default;
};

// A TransferClient hears of its trees on every engine. Unless it has StripeClients, it gets the
// frames of the home engine's trees.
class TransferClient : public FrameSink {
 public:
  // OnTreeOpened and OnTreeClosed may call an engine as OnTreeFrame may.

  // A tree has reached this process, whose engines are paused. Returns nothing to accept the
  // tree, which then stays this client's, or else the reason for refusing it.
  virtual std::optional<Closure> OnTreeOpened(const TreePart& part) = 0;
  virtual void OnTreeClosed(const TreeKey& tree, const Closure& closure) = 0;

 protected:
  // The client takes the new trees of this purpose. With no purpose, it takes those that no other
  // client does. The engine outlives it.
  TransferClient(Engine& home, std::optional<Purpose> purpose);
  // The client's trees stay open, and the frames that they bring are dropped.
  ~TransferClient();

 private:
  Engine& attached_to_;
};

// A StripeClient takes the frames of one purpose on one engine, in the TransferClient's place, and
// runs on that engine's thread. It is made and destroyed during a pause.
class StripeClient : public FrameSink {
 public:
  // Does the client's own work, and returns when to call again. Every engine calls it in each turn
  // but the home engine, where its owner does so among its own steps.
  virtual absl::StatusOr<absl::Time> Advance(absl::Time now) = 0;

  Engine& engine() const { return engine_; }
  Purpose purpose() const { return purpose_; }

 protected:
  StripeClient(Engine& engine, Purpose purpose);
  ~StripeClient();

 private:
  Engine& engine_;
  const Purpose purpose_;
};

}  // namespace banyan::net
