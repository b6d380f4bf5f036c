// What the planner is asked for, in terms of nodes rather than processes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "base/routing.h"
#include "base/units.h"
#include "planning/topology/topology.h"

namespace banyan::planning {

inline constexpr absl::Duration kDefaultHopDelay = absl::Microseconds(100);

struct Receiver {
  NodeId node = 0;
  uint32_t workers = 1;
};

struct Demand {
  // The hosts that trees start from. One may appear twice, and may be a receiver too.
  std::vector<NodeId> sources;
  // The hosts that every tree must reach, each once.
  std::vector<Receiver> receivers;
  // This is each source's fraction of the total rate. If it is empty, the planner chooses.
  std::vector<double> shares;

  // Whether every hop also carries the tree's rate from child to parent.
  bool upward = false;
  // If it is false, an upward hop carries one copy for each worker below it.
  bool combine = true;

  Routing routing = Routing::kPathAware;
  uint64_t seed = 0;  // Only Routing::kRandom uses it.

  // The total rate. Empty: as much as there is.
  std::optional<Rate> rate;
  // With a payload, the planner shortens the round, which may mean less rate and shallower trees.
  uint64_t payload_bytes = 0;
  // Depth is never bought with a rate below this.
  Rate least_rate;
  // What one more level of a tree adds to each direction of a round.
  absl::Duration hop_delay = kDefaultHopDelay;
};

}  // namespace banyan::planning
