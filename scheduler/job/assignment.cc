#include "scheduler/job/assignment.h"

#include <algorithm>

namespace banyan::scheduler {
namespace {

std::vector<PeerPtr> Candidates(const Roster& roster, absl::Time now) {
  std::vector<PeerPtr> spares = roster.Spares();
  std::erase_if(spares, [&](const PeerPtr& spare) {
    return now < spare->standby_after || !spare->unreachable.backoff.expired(now);
  });
  return spares;
}

}  // namespace

proto::ShardAssignment AssignmentFor(const Peer& server, uint64_t epoch) {
  proto::ShardAssignment assignment;
  assignment.set_holder(server.identity());
  assignment.set_since(epoch);
  return assignment;
}

bool IsHeld(const Roster& roster, const proto::ShardAssignment& assignment) {
  const PeerPtr holder = roster.Holder(assignment);
  return holder && holder->position && holder->position->since() == assignment.since();
}

bool TakeOver(JobRecord& job) {
  Roster& roster = job.roster;
  bool any = false;
  for (uint32_t shard = 0; shard < roster.shards.size(); ++shard) {
    proto::ShardAssignment& standby = roster.standbys[shard];
    const bool ready = IsHeld(roster, standby);
    if (IsHeld(roster, roster.shards[shard])) {
      const std::optional<proto::Position>& position =
          roster.Holder(roster.shards[shard])->position;
      if (!ready || !position || position->standby_since() != standby.since()) standby.Clear();
    } else if (ready && roster.Holder(roster.shards[shard]) == nullptr) {
      job.Log(roster.Label(*roster.Holder(standby)) + " takes over");
      roster.shards[shard] = std::exchange(standby, {});
      any = true;
    }
  }
  return any;
}

bool AssignShards(JobRecord& job) {
  Roster& roster = job.roster;
  std::vector<PeerPtr> free = roster.servers();
  std::erase_if(free, [&](const PeerPtr& server) {
    return server->draining_since || Roster::AssignedShard(*server, roster.shards) ||
           (!job.has_membership() && server->registration.standby());
  });
  const auto is_empty = [&](const proto::ShardAssignment& assignment) {
    return roster.Holder(assignment) == nullptr;
  };
  const auto wanted = static_cast<size_t>(std::ranges::count_if(roster.shards, is_empty));
  if (free.size() < wanted) return false;
  free.resize(wanted);
  std::ranges::stable_sort(free, {}, &Peer::node);
  auto next = free.begin();
  for (proto::ShardAssignment& assignment : roster.shards)
    assignment =
        AssignmentFor(is_empty(assignment) ? **next++ : *roster.Holder(assignment), job.epoch);
  roster.standbys.assign(roster.shards.size(), {});
  return true;
}

bool LacksStandby(const Roster& roster, absl::Time now) {
  return roster.servers().size() > roster.shards.size() &&
         std::ranges::count(roster.standbys, 0, &proto::ShardAssignment::holder) > 0 &&
         !Candidates(roster, now).empty();
}

std::vector<uint32_t> AssignStandbys(JobRecord& job, absl::Time now) {
  Roster& roster = job.roster;
  std::vector<PeerPtr> spares = Candidates(roster, now);
  std::vector<uint32_t> assigned;
  for (const bool elsewhere : {true, false}) {
    for (uint32_t shard = 0; shard < roster.shards.size(); ++shard) {
      const std::string& node = roster.Holder(roster.shards[shard])->node();
      const auto spare = std::ranges::find_if(
          spares, [&](const PeerPtr& server) { return !elsewhere || server->node() != node; });
      if (roster.standbys[shard].holder() != 0 || spare == spares.end()) continue;
      roster.standbys[shard] = AssignmentFor(**spare, job.epoch);
      // A standby that cannot be reached must not keep the job from running.
      (*spare)->standby_after = now + job.cluster.peer_timeout() / 2;
      spares.erase(spare);
      assigned.push_back(shard);
    }
  }
  return assigned;
}

}  // namespace banyan::scheduler
