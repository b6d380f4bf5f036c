// Computes the forwarding tables that a routing protocol would settle on: shortest paths over the
// links that are up, passing only through switches.
#pragma once

#include <cstddef>
#include <vector>

#include "planning/topology/topology.h"

namespace banyan::lab {

// A real switch has such a limit. It also keeps a route within the longest line that ip(8) reads.
inline constexpr size_t kMaxNextHops = 64;

// For each destination, a table lists the links on which a node's equally short paths to it begin.
// There are none for the node itself, or where there is no path.
using ForwardingTable = std::vector<std::vector<planning::LinkId>>;

// Returns one table for each node.
std::vector<ForwardingTable> ForwardingTables(const planning::Topology& topology);

inline planning::NodeId OtherEnd(const planning::Link& link, planning::NodeId end) {
  return link.a == end ? link.b : link.a;
}

}  // namespace banyan::lab
