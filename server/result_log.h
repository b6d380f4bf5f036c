// A round's results, from when a shard has them until every worker must have them, so that new
// trees can carry whatever the old ones lost.
//
// No worker acknowledges a chunk. Credits tell enough: a node takes in at most a window more than
// it has sent to all its children. So a chunk has reached every worker once a window for each level
// of the tree has left the shard behind it.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "memory/ring_queue.h"
#include "model/model.h"
#include "net/wire/frame.h"

namespace banyan::server {

class ResultLog {
 public:
  struct Entry {
    net::Frame frame;      // kDown or kFinish.
    uint32_t tree = 0;     // Only a kFinish frame names its tree.
    uint64_t updates = 0;  // The standby must have this many before the frame may go.
  };

  void Add(Entry entry) { unsent_.Push(std::move(entry)); }
  bool CanSend(uint64_t followed) const {
    return !unsent_.empty() && unsent_.front().updates <= followed;
  }
  Entry TakeNext() { return unsent_.Pop(); }

  // `unsure_bytes` is a window for each level.
  void SetTrees(size_t trees, uint64_t unsure_bytes);
  // `left_bytes` is all that the frame's lane has sent on this tree, as TreeNode::SentDown.
  void OnSent(uint32_t tree, const net::Frame& frame, uint64_t left_bytes);

  // The trees are gone: all results that a worker may lack are to be sent again.
  void Reopen();
  // Every worker has them, or no longer wants them.
  void Clear();

 private:
  struct Sent {
    net::Frame frame;
    uint64_t end = 0;  // Its bytes end here in its lane.
  };
  struct Lane {
    memory::RingQueue<Sent> unsure;
    uint64_t bytes = 0;
  };

  memory::RingQueue<Entry> unsent_;
  std::vector<std::array<Lane, model::kPriorities>> lanes_;  // It is indexed by tree.
  uint64_t unsure_bytes_ = 0;
};

}  // namespace banyan::server
