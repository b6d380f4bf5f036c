// A ContentionPhase finds racks where hops cannot be seen, as on a bridged fabric or an overlay.
// All hosts send at once, mostly to what seem to be other racks. A burst that still gets a host's
// whole rate has probably stayed in its rack, and one that is slowed has not. A fabric whose
// uplinks slow nobody shows no racks, and a plan has no need of them there.
#pragma once

#include <cstdint>
#include <vector>

#include "planning/discovery/clustering.h"
#include "planning/discovery/pairing.h"
#include "planning/discovery/probes.h"

namespace banyan::planning {

class ContentionPhase {
 public:
  ContentionPhase(size_t hosts, uint64_t seed) : hosts_(hosts), order_(seed) {}

  std::optional<ProbeStep> Next();
  void Take(const ProbeStep& step, std::span<const ProbeOutcome> outcomes);

  // Returns nothing if bursts slow each other in a way that no racks explain.
  std::optional<FabricShape> Shape() const;

 private:
  struct Sample {
    Probe probe;
    Rate rate;
  };

  // Returns nearly the best rate of any burst.
  Rate top_rate() const;
  // Returns the bursts' votes. The first step's lone burst says nothing of racks, and casts none.
  std::vector<Vote> Votes() const;
  // Adds the bursts that may well stay within a rack.
  void AddNearPairs(const Clustering& racks, Pairing& pairing);
  static bool IsOpen(const Clustering& racks, uint32_t rack, uint32_t other);

  size_t hosts_;
  SeededOrder order_;
  Rate alone_;
  std::vector<Sample> samples_;
  int steps_ = 0;
  bool hopeless_ = false;  // The processors are the limit, or the bursts fail.
};

}  // namespace banyan::planning
