// Decides which servers hold a halted job's shards, and which stand by, from their positions.
#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/job/job_record.h"

namespace banyan::scheduler {

proto::ShardAssignment AssignmentFor(const Peer& server, uint64_t epoch);

// Whether the assignment's holder is here, with the state that the assignment says it has.
bool IsHeld(const Roster& roster, const proto::ShardAssignment& assignment);

// Puts standbys in the place of shards that are gone, and strikes out those that have fallen
// behind. Returns whether any took over.
bool TakeOver(JobRecord& job);

// Gives every empty assignment to a server, and has all start anew in this epoch, with no standby.
// Returns false, and changes nothing, where there are too few servers.
bool AssignShards(JobRecord& job);

// Whether some shard could have a standby, and has none.
bool LacksStandby(const Roster& roster, absl::Time now);
// Gives such shards a standby, on another node where there is a choice, and returns their numbers.
std::vector<uint32_t> AssignStandbys(JobRecord& job, absl::Time now);

}  // namespace banyan::scheduler
