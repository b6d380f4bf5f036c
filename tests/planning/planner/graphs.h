// Seeded topologies of the kinds that the planner must handle.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "planning/planner/demand.h"
#include "planning/topology/topology.h"

namespace banyan::planning {

enum class GraphKind {
  kMixedSpeeds,
  kFailedLinks,
  kNoRelays,
  kSomeRelays,
  kHostRelays,
  kCappedRelays,
  kThreeTiers,
  kDualHomed,
  kIrregular,
};

inline constexpr std::array<std::string_view, 9> kGraphKindNames = {
    "mixed speeds",  "failed links", "no relays",  "some relays", "host relays",
    "capped relays", "three tiers",  "dual-homed", "irregular"};

struct GraphSize {
  int spines = 3;
  int leaves = 3;
  int hosts_per_leaf = 2;
};

// Every host has a route to every other. The hosts are ps0, then w0, w1 and so on, then any spare
// ones for relays.
Topology RandomGraph(GraphKind kind, GraphSize size, uint64_t seed);

// The demand is from ps0 to every w host.
Demand ToAllWorkers(const Topology& topology);

// The demand is from and to the hosts that two hostlists name.
Demand DemandBetween(const Topology& topology, std::string_view sources,
                     std::string_view receivers);

}  // namespace banyan::planning
