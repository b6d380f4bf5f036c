// What a plan's trees mean for the size of its chunks. The lead shard's sizer gets these figures.
#pragma once

#include <cstdint>

#include "scheduler/fabric/job_plan.h"

namespace banyan::scheduler {

// It counts the hops from the root to the furthest vertex.
uint32_t Depth(const JobTree& tree);

// On its way to the furthest worker, a chunk takes as long as so many do at the plan's whole rate.
// It waits its turn among the other streams at either end of a hop, so it crosses at their mean
// rate. With one tree, this is the tree's depth.
double TurnsOnPath(const JobPlan& plan);

// Members measure their work for a chunk of the lead's first tree. The busiest has this part of
// that work for an average chunk of the plan. It is small where each of many shards serves all
// workers.
double DutyOfBusiest(const JobPlan& plan);

}  // namespace banyan::scheduler
