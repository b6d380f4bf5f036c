// A RatePhase measures a fabric whose shape is known, one tier after another. First every host
// sends to another of its rack, then to another rack of its pod, and then to another pod. All links
// of a tier are measured at once, so the time does not grow with the hosts.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "planning/discovery/pairing.h"
#include "planning/discovery/probes.h"

namespace banyan::planning {

class RatePhase {
 public:
  RatePhase(const FabricShape& shape, uint64_t seed);

  std::optional<ProbeStep> Next();
  void Take(const ProbeStep& step, std::span<const ProbeOutcome> outcomes);

  // Returns nothing if the bursts of many hosts have failed. `cards` has the speed of each host's
  // cards, or 0. That speed stands in where the host's processor was the limit.
  std::optional<FoundRates> Rates(std::span<const Rate> cards) const;

 private:
  // A tier's groups are the hosts themselves, the racks, or the pods.
  static constexpr size_t kTiers = 3;
  struct Burst {
    Probe probe;
    ProbeOutcome outcome;
  };
  struct Round {
    size_t tier;
    std::vector<Burst> bursts;
  };
  // A WaySum totals one round's bursts that leave a group, or those that enter it.
  struct WaySum {
    Rate got;
    Rate allowed;
    double bursts = 0;
  };

  uint32_t GroupOf(size_t tier, uint32_t host) const {
    return tier == kTiers ? 0 : group_of_[tier][host];
  }
  size_t CountOf(size_t tier) const;
  // Every host sends to another group of the tier, within its group of the tier above.
  std::vector<Probe> Across(size_t tier, bool backward);
  std::vector<FoundRate> HostRates() const;
  // Returns the rate that the lower tiers, whose rates are in `below`, allow each burst.
  std::vector<Rate> Allowed(const Round& round,
                            std::span<const std::vector<FoundRate>> below) const;
  // A group's way out has twice its number for an index, and its way in one more.
  std::array<uint32_t, 2> WaysOf(size_t tier, const Probe& probe) const {
    return {2 * GroupOf(tier, probe.from), 2 * GroupOf(tier, probe.to) + 1};
  }
  std::vector<WaySum> SumsOf(const Round& round) const;
  std::vector<FoundRate> UplinkRates(size_t tier,
                                     std::span<const std::vector<FoundRate>> below) const;
  void RaiseFragments(std::vector<FoundRate>& racks) const;

  uint32_t paths_;
  bool racks_are_inferred_;
  std::array<std::vector<uint32_t>, kTiers> group_of_;  // Each list is indexed by host.
  SeededOrder order_;
  size_t steps_ = 0;
  std::vector<Round> rounds_;
};

}  // namespace banyan::planning
