// A HopCountPhase finds racks and pods on a routed fabric, from the number of routers between
// hosts. The nearest hosts share a rack, and the next nearest a pod. It compares only groups that
// it cannot yet tell apart, so its traces grow with the hosts and not with their pairs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "planning/discovery/clustering.h"
#include "planning/discovery/pairing.h"
#include "planning/discovery/probes.h"

namespace banyan::planning {

class HopCountPhase {
 public:
  HopCountPhase(size_t hosts, uint64_t seed) : hosts_(hosts), order_(seed) {}

  std::optional<ProbeStep> Next();
  void Take(const ProbeStep& step, std::span<const ProbeOutcome> outcomes);

  // The shape is flat if all hosts are equally far apart, or if many traces have failed.
  FabricShape Shape() const;

 private:
  struct Distance {
    Probe probe;
    uint32_t routers = 0;
    std::string second_router;
  };
  struct Tiers {
    Clustering racks;
    Clustering pods;
    bool varied = false;  // Some hosts are nearer to each other than others.
  };

  Tiers Cluster() const;
  bool blocked() const { return 4 * failures_ > distances_.size(); }

  size_t hosts_;
  SeededOrder order_;
  std::vector<Distance> distances_;
  size_t failures_ = 0;
  int steps_ = 0;
};

}  // namespace banyan::planning
