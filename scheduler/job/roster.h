// A Roster knows who belongs to a job, and who is missing or behind.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "net/wire/index_set.h"
#include "scheduler/peer.h"

namespace banyan::scheduler {

class Roster {
 public:
  // Refuses a rank that is taken, and options that differ from the other workers'.
  absl::Status AddWorker(const PeerPtr& worker);
  // Whether the worker is of another launch than the job's, as far as both say.
  bool IsOfOtherLaunch(const proto::Registration& worker) const;
  // Whether the worker is of another launch, and may neither join nor supersede the present ones.
  bool IsRival(const proto::Registration& worker) const;
  void AddServer(const PeerPtr& server) { servers_.push_back(server); }
  // `how` completes "worker 3 on gpu07 ...". Returns the whole sentence.
  std::string Remove(const Peer& peer, std::string_view how);
  // The worker has been let go, and stays only for the status.
  void MarkLeft(Rank rank);
  // Makes room for a new attempt. Returns the workers that had not left.
  std::vector<PeerPtr> ClearWorkers();

  bool empty() const { return workers_.empty() && servers_.empty(); }
  // The terms are the registration of the latest worker to have joined a job that had none.
  const proto::Registration& terms() const { return terms_; }
  void set_terms(proto::Registration terms) {
    terms_ = std::move(terms);
    options_ = net::JobOptions::Of(terms_.options());
  }
  const net::JobOptions& options() const { return options_; }
  absl::Duration timeout() const { return absl::Milliseconds(terms_.timeout_ms()); }
  const absl::btree_map<Rank, PeerPtr>& workers() const { return workers_; }
  const absl::btree_map<Rank, PeerPtr>& leavers() const { return leavers_; }
  const std::vector<PeerPtr>& servers() const { return servers_; }
  std::vector<PeerPtr> All() const;
  net::IndexSet left() const;
  net::IndexSet RanksWhere(absl::FunctionRef<bool(const Peer&)> holds) const;
  net::IndexSet detached() const { return RanksWhere(&Peer::detached); }
  // Returns the ranks that this scheduler has never seen.
  net::IndexSet UnheardOf() const;

  // Both lists are indexed by shard. An assignment keeps its holder's name while that is away.
  std::vector<proto::ShardAssignment> shards;
  std::vector<proto::ShardAssignment> standbys;
  // Returns null where the holder is away.
  PeerPtr Holder(const proto::ShardAssignment& assignment) const;
  static std::optional<uint32_t> AssignedShard(
      const Peer& server, const std::vector<proto::ShardAssignment>& assignments);
  // Returns the servers that have no assignment and are not stopping, in the order of arrival.
  std::vector<PeerPtr> Spares() const;
  // Whether a shard that is away may still live, with its state.
  bool MayReturn(uint32_t shard) const;
  // Counts the servers that may be shards from the start.
  uint32_t CountStarters() const;
  // Returns the ranks that are not here and have not left.
  net::IndexSet AbsentRanks() const;

  // Returns a label such as "worker 3 on gpu07" or "shard 1 on ps1".
  std::string Label(const Peer& peer) const;
  // Returns a text such as "still missing ranks 1, 3 and shard 1 (...)".
  std::string DescribeMissing() const;
  // The next two methods say what has become of the ranks that are not here, or of a shard.
  std::string DescribeLostWorkers() const;
  std::string DescribeLostShard(uint32_t shard) const;
  // Returns a text such as "ranks 2-3 (on gpu02, gpu03)".
  std::string Describe(const net::IndexSet& ranks) const;
  // Says why a wait for a round or barrier ran out, from the members' latest reports.
  std::string DescribeStall(const proto::Stall& stall, const Peer& waiter) const;

 private:
  proto::Registration terms_;
  net::JobOptions options_;
  absl::btree_map<Rank, PeerPtr> workers_;
  absl::btree_map<Rank, PeerPtr> leavers_;
  std::vector<PeerPtr> servers_;
  std::vector<std::pair<Rank, std::string>> lost_workers_;  // The earliest loss comes first.
  struct Loss {
    std::string description;
    bool silent = false;
  };
  std::map<uint32_t, Loss> lost_shards_;
};

}  // namespace banyan::scheduler
