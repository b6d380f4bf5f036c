// Resharding tracks a request for other shards or shares until it is answered: who will hold them,
// and the orders that move the state there. A Regrouping carries it out between two rounds.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "scheduler/job/job_trees.h"

namespace banyan::scheduler {

class Resharding {
 public:
  using Orders = std::vector<std::pair<PeerPtr, proto::SchedulerMessage>>;

  Resharding(JobRecord& job, JobTrees& trees) : job_(job), trees_(trees) {}

  // Unless the request is refused, `asker` gets its answer later.
  absl::Status Request(MemberId asker, const proto::Reshard& wish);
  // Requests new shares on the same shards, once the network has long made the present ones poor.
  // The job must be running.
  void FollowNetwork(absl::Time now);
  bool wanted() const { return asker_.has_value() && assignments_.empty(); }
  bool moving() const { return !assignments_.empty() && !committed_; }

  // A move takes these steps, in a halted job whose shards are whole. Gather gives the orders for
  // the servers that will be shards, and Scatter for those that are.
  absl::StatusOr<Orders> Gather(const net::IndexSet& ranks);
  absl::StatusOr<Orders> Scatter() const;
  std::vector<PeerPtr> Gatherers() const;
  // All new shards must have their state. Changes the roster and the current membership, and lets
  // the servers go that are no longer needed.
  void Commit(absl::Time now);
  void OnRunning();

  void Fail(const absl::Status& cause);

 private:
  absl::StatusOr<std::vector<PeerPtr>> ChooseHolders() const;
  void Answer(const absl::Status& outcome);

  JobRecord& job_;
  JobTrees& trees_;
  std::optional<MemberId> asker_;  // The id is 0 for the scheduler's own request.
  std::optional<absl::Time> poor_since_;
  Backoff shifts_;
  proto::Reshard wish_;

  // The next three fields are set from Gather on.
  std::vector<proto::ShardAssignment> assignments_;
  std::vector<double> shares_;
  std::vector<net::IndexSet> sources_;  // The sources are indexed by new shard.
  bool committed_ = false;
};

}  // namespace banyan::scheduler
