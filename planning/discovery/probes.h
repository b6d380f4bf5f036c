// This header defines what a discovery asks of its hosts, and what it concludes. Hosts are numbered
// in the order of their names, since neighbours in that order often share a rack.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/units.h"

namespace banyan::planning {

struct Probe {
  uint32_t from = 0;
  uint32_t to = 0;
};

// A host starts at most this many traces in one step, and is the target of as many.
inline constexpr uint32_t kTracesInStep = 8;

// The probes of a step run at the same time. A host sends one burst at most, and receives one.
struct ProbeStep {
  enum class Kind { kTrace, kBurst };

  Kind kind = Kind::kTrace;
  std::vector<Probe> probes;
  // The remaining fields are only for bursts.
  uint32_t flows = 1;
  absl::Duration duration;
  // Bursts that are all sized for one rate share a link evenly. With 0, each finds its own.
  Rate expected;
};

// A probe that has failed has neither routers nor a rate.
struct ProbeOutcome {
  std::optional<uint32_t> routers;
  std::string second_router;
  Rate rate;
  bool busy = false;  // The hosts' processors or their distance may have been the limit.
};

// Hosts stand in racks, and racks in pods. Both are numbered in the order of their first hosts.
struct FabricShape {
  enum class Evidence {
    kNone,        // Nothing has told any hosts apart, so all count as one rack.
    kHopCounts,   // Routers lie between the racks.
    kContention,  // Hosts slow each other when they send to other racks.
  };

  static FabricShape Flat(size_t hosts) { return {.rack_of = std::vector<uint32_t>(hosts)}; }

  Evidence evidence = Evidence::kNone;
  std::vector<uint32_t> rack_of;       // The list is indexed by host.
  std::vector<uint32_t> pod_of = {0};  // The list is indexed by rack.
  uint32_t paths = 0;  // This many routers, or none, have answered from above one rack.
};

struct FoundRate {
  Rate rate;
  // If `measured` is false, no burst has filled the link, and its rate is assumed: a card's own
  // speed, or for an uplink the sum of all below it.
  bool measured = false;
  Rate seen;  // A host has carried at least this much.
};

struct FoundRates {
  std::vector<FoundRate> hosts;
  // A rack's or a pod's rate is the sum of its uplinks.
  std::vector<FoundRate> racks;
  std::vector<FoundRate> pods;
};

struct Findings {
  FabricShape shape;
  FoundRates rates;
  bool exact = false;  // The rates are good enough to pace jobs by.
};

}  // namespace banyan::planning
