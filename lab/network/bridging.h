// In a bridged lab the switches are bridges. All nodes are in one subnet, so no hop can be seen.
#pragma once

#include <string>
#include <vector>

#include "planning/topology/topology.h"

namespace banyan::lab {

// Bridges must form no loop, and a host does not forward. So this marks as down the links that a
// spanning tree from the first switch does without, and all of a host's links but one. It returns
// them.
std::vector<planning::LinkId> BlockLoops(planning::Topology& topology);

// Returns commands for ip in a node, once its links are there.
std::string BridgeScript(const planning::Topology& topology, planning::NodeId node);

}  // namespace banyan::lab
