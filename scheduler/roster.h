// Who belongs to one attempt of one job, and who is missing or behind.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "base/ids.h"
#include "net/wire/index_set.h"
#include "proto/control.pb.h"
#include "scheduler/peer.h"

namespace banyan {

class Roster {
 public:
  // Refuses a rank that is taken, and options that differ from the other workers'.
  absl::Status AddWorker(const PeerPtr& worker);
  void AddShard(const PeerPtr& shard) { shards_.push_back(shard); }
  // Only before Assemble, or for a spare shard.
  void Remove(const Peer& peer);

  // Once all have come, numbers the shards in the order of their nodes and returns true. Shards
  // past the job's count are spares: they take no part, and end with the job.
  bool Assemble();

  bool empty() const { return workers_.empty() && shards_.empty(); }
  // Those of the lowest rank so far; defaults while there is no worker.
  const proto::Registration& terms() const;
  const proto::JobOptions& options() const { return terms().options(); }

  const absl::btree_map<Rank, PeerPtr>& workers() const { return workers_; }
  const std::vector<PeerPtr>& shards() const { return shards_; }  // Spares come last.
  std::vector<PeerPtr> All() const;
  std::optional<uint32_t> ShardNumber(const Peer& peer) const;

  // "still missing ranks 1, 3 and shard 1 (...)".
  std::string DescribeMissing() const;
  // "ranks 2-3 (on gpu02, gpu03)".
  std::string Describe(const IndexSet& ranks) const;
  // Why a wait for a round or barrier ran out, from the members' latest reports.
  std::string DescribeStall(const proto::Stall& stall, const Peer& waiter) const;

 private:
  absl::btree_map<Rank, PeerPtr> workers_;
  std::vector<PeerPtr> shards_;
};

}  // namespace banyan
