// ThinnestCut and HostBound give upper bounds on a demand's rate.
#pragma once

#include <span>
#include <vector>

#include "planning/planner/demand.h"
#include "planning/planner/network.h"

namespace banyan::planning {

// A Cut is the thinnest set of links that parts a receiver from all the sources.
struct Cut {
  Rate rate = kUnlimited;  // The rate stays unlimited if every receiver is a source too.
  NodeId receiver = 0;
  // `links` has only the links that are up. With none, there is no path at all.
  std::vector<ResourceId> links;
};

// Only switches, receivers and relays pass traffic on. `available` is indexed by resource.
Cut ThinnestCut(const Network& network, const Demand& demand, std::span<const Rate> available);

// Returns a bound from counting the copies that hosts must send and receive. It can be below the
// cut's for several sources, for two-way rounds, and where no switch has a relay.
Rate HostBound(const Network& network, const Demand& demand, std::span<const Rate> available);

}  // namespace banyan::planning
