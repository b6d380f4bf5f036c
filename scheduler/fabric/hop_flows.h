// ChooseFlows decides how many TCP connections each hop of a plan gets.
#pragma once

#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "planning/planner/network.h"
#include "planning/planner/tree.h"
#include "scheduler/fabric/job_plan.h"

namespace banyan::scheduler {

// HopFlows maps each parent and child to their number of flows.
using HopFlows = absl::flat_hash_map<std::pair<planning::NodeId, planning::NodeId>, FlowCount>;

// The ledger charges a hop evenly over its equal-cost paths, but switches hash a whole connection
// onto one of them. So such a hop gets several connections for each path, and so does one that is
// faster than one connection. With `hidden_paths`, a link between switches may stand for several.
HopFlows ChooseFlows(const planning::Network& network, const planning::Packing& trees,
                     bool hidden_paths);

}  // namespace banyan::scheduler
