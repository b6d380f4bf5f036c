// A Demand is what the planner is asked for, in terms of nodes rather than processes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "base/routing.h"
#include "base/units.h"
#include "planning/topology/topology.h"

namespace banyan::planning {

// One more level of a tree adds this delay to each direction of a round.
inline constexpr absl::Duration kHopDelay = absl::Microseconds(100);

struct Receiver {
  NodeId node = 0;
  uint32_t workers = 1;
};

struct Demand {
  // Trees start from these hosts. One may appear twice, and may be a receiver too.
  std::vector<NodeId> sources;
  // Every tree must reach these hosts, and each is listed once.
  std::vector<Receiver> receivers;
  // Each source carries this fraction of the total rate. If the list is empty, the planner chooses.
  std::vector<double> shares;

  // If `upward` is true, every hop also carries the tree's rate from child to parent.
  bool upward = false;
  // If `combine` is false, an upward hop carries one copy for each worker below it.
  bool combine = true;

  Routing routing = Routing::kPathAware;
  uint64_t seed = 0;  // Only Routing::kRandom uses it.

  // The trees must carry this total rate. If it is empty, they take as much as there is.
  std::optional<Rate> rate;
  // With a payload, the planner shortens the round, which may mean less rate and shallower trees.
  uint64_t payload_bytes = 0;
  // The planner never goes below this rate to get shallower trees.
  Rate least_rate;
};

}  // namespace banyan::planning
