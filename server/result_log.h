// A ResultLog keeps a round's results, from when a shard has them until every worker must have
// them, so that new trees can carry whatever the old ones lost.
//
// No worker acknowledges a chunk. Credits tell enough: a node takes in at most a window more than
// it has sent to all its children. So a chunk has reached every worker once a window for each level
// of the tree has left the shard behind it.
//
// The home engine owns the log, but each tree's engine keeps the results that it has sent there.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "memory/ring_queue.h"
#include "model/model.h"
#include "net/engine/engine.h"
#include "net/wire/frame.h"

namespace banyan::server {

class ResultLog {
 public:
  struct Entry {
    net::Frame frame;      // The frame is a kDown or a kFinish.
    uint32_t tree = 0;     // Only a kFinish frame names its tree.
    uint64_t updates = 0;  // The standby must have this many updates before the frame may go.
  };

  void Add(Entry entry) { unsent_.Push(std::move(entry)); }
  bool CanSend(uint64_t followed) const {
    return !unsent_.empty() && unsent_.front().updates <= followed;
  }
  Entry TakeNext() { return unsent_.Pop(); }

  // The engines must be paused. `engines` has each tree's engine, and `unsure_bytes` is a window
  // for each level.
  void SetTrees(std::span<const net::Engine* const> engines, uint64_t unsure_bytes);
  // The tree's engine calls these two. `left_bytes` is all that the frame's lane has sent on this
  // tree, as TreeNode::SentDown.
  void OnSent(uint32_t tree, const net::Frame& frame, uint64_t left_bytes);
  void ForgetSent(uint32_t tree);

  // The trees are gone: all results that a worker may lack are to be sent again. The engines are
  // paused.
  void Reopen();
  // Every worker has the results that wait here, or no longer wants them.
  void Clear() { unsent_.Clear(); }

 private:
  struct Sent {
    net::Frame frame;
    uint64_t end = 0;  // The frame's bytes end at this offset in its lane.
  };
  struct Lane {
    memory::RingQueue<Sent> unsure;
    uint64_t bytes = 0;
  };

  struct Tree {
    const net::Engine* engine;
    std::array<Lane, model::kPriorities> lanes;
  };

  memory::RingQueue<Entry> unsent_;
  std::vector<Tree> trees_;
  uint64_t unsure_bytes_ = 0;
};

}  // namespace banyan::server
