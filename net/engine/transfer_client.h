// The part of a process that one kind of transfer begins or ends at, such as a worker's rounds or a
// shard's replication. It is attached to an engine for as long as it exists, and is called on that
// engine's thread.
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
#include "net/wire/closure.h"
#include "net/wire/frame.h"
#include "net/wire/tree_part.h"

namespace banyan::net {

class Engine;

class TransferClient {
 public:
  TransferClient(const TransferClient&) = delete;
  TransferClient& operator=(const TransferClient&) = delete;

  // These three may call the engine's Submit, Close and CloseAll.

  // A tree has reached this process. It returns nothing to accept the tree, which then stays this
  // client's, or else the reason for refusing it.
  virtual std::optional<Closure> OnTreeOpened(const TreePart& part) = 0;
  virtual void OnTreeClosed(const TreeKey& tree, const Closure& closure) = 0;
  // An error goes to the engine's observer.
  virtual absl::Status OnTreeFrame(const TreeKey& tree, Frame frame) = 0;

  // Whether the chunks that come up to a root must wait for a later turn.
  virtual bool DefersChunks() const { return false; }
  // Returns the final place of a kDown frame's payload, where that is known before it is read. It
  // may be on a GPU only where `direct` says so.
  using Direct = absl::FunctionRef<bool(const memory::Payload&)>;
  virtual memory::Payload PlaceChunk(const FrameHeader& /*header*/, Direct /*direct*/) {
    return {};
  }

 protected:
  // It takes the new trees of this purpose. With no purpose, it takes those that no other client
  // does. The engine outlives it.
  TransferClient(Engine& engine, std::optional<Purpose> purpose);
  // Its trees stay open, and the frames that they bring are dropped.
  ~TransferClient();

 private:
  Engine& attached_to_;
};

}  // namespace banyan::net
