#include "planning/discovery/hop_counts.h"

#include <algorithm>
#include <set>

namespace banyan::planning {
namespace {

constexpr int kMaxTraceSteps = 24;
// The search for nearer hosts stops after this many steps in which all were equally far apart.
constexpr int kStepsToSeeTiers = 3;
// Hosts of one rack have a router between them at most, or two where each host routes for its own
// containers. Three are a leaf, a spine and another leaf.
constexpr uint32_t kMaxRoutersInRack = 2;

}  // namespace

HopCountPhase::Tiers HopCountPhase::Cluster() const {
  std::set<uint32_t> counts;
  for (const Distance& distance : distances_) counts.insert(distance.routers);
  auto next = counts.begin();
  const uint32_t beyond_rack = next != counts.end() && *next <= kMaxRoutersInRack ? *next++ + 1 : 0;
  const uint32_t beyond_pod = next != counts.end() ? *next + 1 : UINT32_MAX;
  const auto nearer_than = [&](uint32_t limit) {
    std::vector<Vote> votes;
    votes.reserve(distances_.size());
    for (const Distance& each : distances_)
      votes.push_back({each.probe.from, each.probe.to, each.routers < limit});
    return Clustering(hosts_, votes);
  };
  return {nearer_than(beyond_rack), nearer_than(beyond_pod), counts.size() > 1};
}

std::optional<ProbeStep> HopCountPhase::Next() {
  if (steps_ == kMaxTraceSteps || blocked()) return std::nullopt;
  const Tiers tiers = Cluster();
  if (!tiers.varied && steps_ >= kStepsToSeeTiers) return std::nullopt;
  const std::vector<std::vector<uint32_t>>& racks = tiers.racks.groups();
  const auto is_open = [&](uint32_t rack, uint32_t other) {
    const uint32_t pod = tiers.pods.group_of()[racks[rack].front()];
    const uint32_t other_pod = tiers.pods.group_of()[racks[other].front()];
    return tiers.racks.Between(rack, other).empty() &&
           (pod == other_pod || tiers.pods.Between(pod, other_pod).empty());
  };
  Pairing pairing(racks, kTracesInStep, order_);
  for (uint32_t rack = 1; rack < racks.size(); ++rack) {
    if (is_open(rack - 1, rack)) pairing.AddBetween(rack - 1, rack);
  }
  pairing.AddWanted([&](uint32_t rack, uint32_t other) {
    return rack != other + 1 && other != rack + 1 && is_open(rack, other);
  });
  if (pairing.size() == 0) return std::nullopt;
  ++steps_;
  return ProbeStep{.kind = ProbeStep::Kind::kTrace, .probes = std::move(pairing).Take()};
}

void HopCountPhase::Take(const ProbeStep& step, std::span<const ProbeOutcome> outcomes) {
  for (size_t index = 0; index < outcomes.size(); ++index) {
    const ProbeOutcome& outcome = outcomes[index];
    if (outcome.routers) {
      distances_.push_back({step.probes[index], *outcome.routers, outcome.second_router});
    } else {
      ++failures_;
    }
  }
}

FabricShape HopCountPhase::Shape() const {
  const Tiers tiers = Cluster();
  if (!tiers.varied || blocked()) return FabricShape::Flat(hosts_);
  FabricShape shape{FabricShape::Evidence::kHopCounts, tiers.racks.group_of(), {}};
  absl::flat_hash_map<uint32_t, uint32_t> numbers;
  for (const std::vector<uint32_t>& rack : tiers.racks.groups()) {
    shape.pod_of.push_back(
        numbers.try_emplace(tiers.pods.group_of()[rack.front()], numbers.size()).first->second);
  }
  // A router answers each rack from another address, so only one rack's answers can be compared.
  std::vector<std::set<std::string_view>> above(shape.pod_of.size());
  for (const Distance& each : distances_) {
    std::set<std::string_view>& routers = above[shape.rack_of[each.probe.from]];
    if (each.routers > kMaxRoutersInRack && !each.second_router.empty())
      routers.insert(each.second_router);
    shape.paths = std::max<uint32_t>(shape.paths, routers.size());
  }
  return shape;
}

}  // namespace banyan::planning
