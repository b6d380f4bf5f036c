// Rows sorts a topology's nodes into the rows that a picture has.
#pragma once

#include <cstdint>
#include <vector>

#include "planning/topology/topology.h"

namespace banyan::planning {

using Neighbours = std::vector<std::vector<NodeId>>;  // The lists are indexed by node.

Neighbours NeighboursIn(const Topology& topology);

inline constexpr size_t kUnreached = SIZE_MAX;
// Returns how many links each node is from the nearest of `starts`, or kUnreached.
std::vector<size_t> Distances(const Neighbours& neighbours, std::vector<NodeId> starts);

// The rows go from the hosts up. Switches that no host has a path to get a row of their own at the
// top.
std::vector<std::vector<NodeId>> Rows(const Topology& topology, const Neighbours& neighbours);

}  // namespace banyan::planning
