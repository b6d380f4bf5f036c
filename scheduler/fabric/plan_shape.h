// The lead shard chooses the size of its chunks from these figures of a plan's trees.
#pragma once

#include <cstdint>

#include "scheduler/fabric/job_plan.h"

namespace banyan::scheduler {

// Counts the hops from the root to the furthest vertex.
uint32_t Depth(const JobTree& tree);

// Returns a chunk's time to the furthest worker, in units of one chunk at the plan's whole rate. A
// chunk waits its turn among the other streams at either end of a hop, so it crosses at their mean
// rate. With one tree, the result is the tree's depth.
double TurnsOnPath(const JobPlan& plan);

// Members measure their work for a chunk of the lead's first tree. The busiest has this part of
// that work for an average chunk of the plan. It is small where each of many shards serves all
// workers.
double DutyOfBusiest(const JobPlan& plan);

}  // namespace banyan::scheduler
