// A slow, plain model of the network that shares no code with the planner, to judge its plans by.
// Relays run where the topology expects them.
#pragma once

#include <string>
#include <vector>

#include "planning/planner/demand.h"
#include "planning/planner/tree.h"
#include "planning/topology/topology.h"

namespace banyan::planning {

// The highest total rate of any packing of any number of trees. A linear program over all trees is
// solved by column generation, and Dreyfus and Wagner's dynamic program finds the cheapest tree
// exactly, so the time grows as 3 to the number of receivers. The demand must combine.
Rate ExactOptimum(const Topology& topology, const Demand& demand);

// The first thing that is wrong with the trees, or nothing: their shape, or the load that their
// hops put on a link or a relay. Each entry of `plans` belongs to the same entry of `demands`.
std::string Fault(const Topology& topology, const std::vector<Demand>& demands,
                  const std::vector<Packing>& plans);

}  // namespace banyan::planning
