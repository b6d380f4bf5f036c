// Names for what the data plane moves.
//
// A transfer takes chunks from some sources to some destinations, over trees that the scheduler has
// planned and signed. Chunks that go up a tree may be reduced on the way, and those that go down it
// take only the branches that hold one of their destinations. Every kind of traffic is a transfer.
#pragma once

#include <cstdint>
#include <utility>

#include "base/ids.h"

namespace banyan::net {

// A Purpose says which of a process's clients a transfer is for. It means nothing to the engine.
enum class Purpose : uint8_t {
  kRound,        // A job's rounds, and its workers' requests to the shards.
  kDelivery,     // A version of a feed, from its holders to subscribers.
  kReplication,  // A shard's updates, to its standby.
  kMove,         // The shards' state, to a new shard.
  kFetch,        // Values, to a worker that is detached.
  kCollective,   // A group's collectives, among its own ranks.
};

struct TransferId {
  JobId job{};  // A delivery and a group of ranks have ids of their own here.
  Purpose purpose = Purpose::kRound;
  // `group` tells apart the job's transfers of one purpose, whose members differ. A round has
  // the number of its group here, a move that of its new shard, and a fetch the rank of its worker.
  uint32_t group = 0;

  bool operator==(const TransferId&) const = default;
};

struct TreeKey {
  TransferId transfer;
  uint64_t epoch = 0;  // A transfer's trees of a higher epoch replace those of a lower one.
  uint32_t root = 0;   // In a round, this is the shard's number.
  uint32_t tree = 0;   // A root may spread its chunks over several trees.

  // Whether this is the tree that carries a whole job's control frames.
  bool leads() const { return root == 0 && tree == 0; }

  bool operator==(const TreeKey&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, const TreeKey& key) {
    return H::combine(std::move(state), key.transfer.job, key.transfer.purpose, key.transfer.group,
                      key.epoch, key.root, key.tree);
  }
};

}  // namespace banyan::net
