// Upper bounds on a demand's rate.
#pragma once

#include <span>
#include <vector>

#include "planning/planner/demand.h"
#include "planning/planner/network.h"

namespace banyan::planning {

// The thinnest set of links that parts a receiver from all the sources.
struct Cut {
  Rate rate = kUnlimited;  // Stays so if every receiver is a source too.
  NodeId receiver = 0;
  // These are the links that are up. With none, there is no path at all.
  std::vector<ResourceId> links;
};

// Only switches, receivers and relays pass traffic on. `available` is indexed by resource.
Cut ThinnestCut(const Network& network, const Demand& demand, std::span<const Rate> available);

// A bound from counting the copies that hosts must send and receive, which can be the lower one
// for several sources, for two-way rounds, and where no switch has a relay.
Rate HostBound(const Network& network, const Demand& demand, std::span<const Rate> available);

}  // namespace banyan::planning
