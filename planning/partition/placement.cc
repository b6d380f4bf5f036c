#include "planning/partition/placement.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "planning/partition/packing.h"
#include "planning/planner/planner.h"
#include "planning/planner/refusal.h"
#include "planning/planner/routes.h"

namespace banyan::partition {
namespace {

constexpr size_t kMaxStagesToPermute = 4;
// More shards gain a round next to nothing, and take long to plan.
constexpr size_t kMaxShards = 8;
constexpr size_t kMaxRacksToChain = 256;

// Neighbouring slots become replicas of one stage, or else stages of one replica.
Placement Deal(std::span<const RankSlot> slots, uint32_t replicas, bool replicas_together) {
  Placement placement(slots.size() / replicas);
  for (size_t at = 0; at < slots.size(); ++at)
    placement[replicas_together ? at / replicas : at % placement.size()].push_back(slots[at]);
  return placement;
}

// Numbers the racks along a walk from the remotest to the nearest that is left, again and again.
// Among equals, and where there are too many, they stay in the order of the slots.
absl::flat_hash_map<planning::NodeId, size_t> NumberRacks(const planning::Network& network,
                                                          std::span<const RankSlot> slots) {
  absl::flat_hash_map<planning::NodeId, size_t> numbers;
  std::vector<planning::NodeId> left;  // The list has one host of each rack.
  for (const RankSlot& slot : slots) {
    if (numbers.emplace(network.Anchor(slot.host), left.size()).second) left.push_back(slot.host);
  }
  if (left.size() > kMaxRacksToChain) return numbers;
  const auto distance = [&](planning::NodeId from, planning::NodeId to) -> int64_t {
    return from == to ? 0 : network.routes().Distance(from, to).value_or(INT32_MAX);
  };
  std::vector<int64_t> remoteness(left.size());
  for (size_t at = 0; at < left.size(); ++at) {
    for (const planning::NodeId other : left) remoteness[at] += distance(left[at], other);
  }
  auto next = left.begin() + (std::ranges::max_element(remoteness) - remoteness.begin());
  while (!left.empty()) {
    const planning::NodeId host = *next;
    numbers[network.Anchor(host)] = numbers.size() - left.size();
    left.erase(next);
    next = std::ranges::min_element(left, {},
                                    [&](planning::NodeId other) { return distance(host, other); });
  }
  return numbers;
}

double MemoryOf(const std::vector<RankSlot>& stage) {
  return std::ranges::min(stage, {}, &RankSlot::memory_bytes).memory_bytes;
}

// Returns an empty placement if all stages have the same memory, or if no order was found.
Placement Repacked(const Workload& workload, const Placement& placement) {
  std::vector<double> memory_bytes(placement.size());
  std::ranges::transform(placement, memory_bytes.begin(), MemoryOf);
  if (std::ranges::min(memory_bytes) == std::ranges::max(memory_bytes)) return {};
  Placement packed;
  for (const size_t stage : PackingOrder(workload, memory_bytes))
    packed.push_back(placement[stage]);
  return packed;
}

// Crowding sums all users' load on each resource, and says how far one user must then slow down.
class Crowding {
 public:
  void Add(planning::ResourceId resource, Rate rate) { load_[resource] += rate; }

  double Share(const planning::Network& network, const planning::Usage& usage) const {
    double share = 1;
    for (const planning::Use& use : usage)
      share = std::min(share, network.capacities()[use.resource] / load_.at(use.resource));
    return share;
  }

 private:
  absl::flat_hash_map<planning::ResourceId, Rate> load_;
};

}  // namespace

std::vector<Placement> Placements(const planning::Network& network, const Workload& workload,
                                  std::span<const RankSlot> slots) {
  const uint32_t replicas = workload.terms().replicas;
  std::vector<Placement> placements;
  const auto add = [&](const Placement& placement) {
    if (std::ranges::find(placements, placement) == placements.end())
      placements.push_back(placement);
  };
  std::vector<RankSlot> order(slots.begin(), slots.end());
  const auto add_sorted = [&](auto key) {
    std::ranges::stable_sort(order, {}, key);
    add(Deal(order, replicas, true));
    add(Deal(order, replicas, false));
  };
  add_sorted([](const RankSlot& /*slot*/) { return 0; });
  const absl::flat_hash_map<planning::NodeId, size_t> racks = NumberRacks(network, slots);
  add_sorted([&](const RankSlot& slot) { return racks.at(network.Anchor(slot.host)); });
  // A stage is as weak as its weakest replica, and under 1F1B the first ones hold the most.
  add_sorted([](const RankSlot& slot) { return -slot.memory_bytes; });
  const Placement packed = Repacked(workload, Deal(order, replicas, true));
  add_sorted([](const RankSlot& slot) { return -slot.speed; });

  for (Placement other : std::vector(placements)) {
    if (other.size() > kMaxStagesToPermute) {
      std::ranges::reverse(other);
      add(other);
      continue;
    }
    std::ranges::sort(other);
    do add(other);
    while (std::ranges::next_permutation(other).found);
  }
  if (!packed.empty()) add(packed);
  return placements;
}

absl::StatusOr<std::vector<Site>> SiteSurvey::SitesOf(const Placement& placement) {
  std::vector<Site> sites;
  for (const std::vector<RankSlot>& slots : placement) {
    sites.push_back({std::ranges::min(slots, {}, &RankSlot::speed).speed, MemoryOf(slots)});
  }
  BANYAN_RETURN_IF_ERROR(AddHops(placement, sites));
  if (workload_.terms().replicas > 1) BANYAN_RETURN_IF_ERROR(AddRounds(placement, sites));
  return sites;
}

// Activations take ordinary routes, and all hops that cross a link share it equally.
absl::Status SiteSurvey::AddHops(const Placement& placement, std::vector<Site>& sites) const {
  const planning::Topology& topology = network_.topology();
  std::vector<planning::Usage> usages;
  Crowding crowding;
  for (size_t at = 0; at + 1 < placement.size(); ++at) {
    std::vector<planning::Use> uses;
    for (size_t replica = 0; replica < placement[at].size(); ++replica) {
      const planning::NodeId from = placement[at][replica].host;
      const planning::NodeId to = placement[at + 1][replica].host;
      if (from == to) continue;
      if (!network_.routes().Distance(from, to)) return planning::Unreachable(network_, from, to);
      network_.routes().Append(from, to, 1, uses);
    }
    for (const auto [link, copies] : usages.emplace_back(planning::Merge(std::move(uses)))) {
      crowding.Add(link, planning::kLocalRate * copies);
      // Under 1F1B, gradients come back meanwhile.
      if (workload_.terms().schedule == Schedule::kOneFOneB &&
          topology.IsSwitch(network_.From(link)) && topology.IsSwitch(network_.To(link))) {
        crowding.Add(planning::Reverse(link), planning::kLocalRate * copies);
      }
    }
  }
  for (size_t at = 0; at < usages.size(); ++at)
    sites[at].onward = {planning::kLocalRate * crowding.Share(network_, usages[at]),
                        planning::kHopDelay};
  return absl::OkStatus();
}

// All stages' rounds fall at about the same time.
absl::Status SiteSurvey::AddRounds(const Placement& placement, std::vector<Site>& sites) {
  std::vector<const Round*> rounds;
  Crowding crowding;
  for (const std::vector<RankSlot>& slots : placement) {
    BANYAN_ASSIGN_OR_RETURN(const Round* round, RoundAmong(slots));
    for (const auto [resource, copies] : round->usage)
      crowding.Add(resource, round->alone.rate * copies);
    rounds.push_back(round);
  }
  for (size_t at = 0; at < rounds.size(); ++at) {
    const Round& round = *rounds[at];
    sites[at].round = {round.alone.rate * crowding.Share(network_, round.usage), round.alone.delay};
  }
  return absl::OkStatus();
}

absl::StatusOr<const SiteSurvey::Round*> SiteSurvey::RoundAmong(
    const std::vector<RankSlot>& slots) {
  std::map<planning::NodeId, uint32_t> ranks;
  for (const RankSlot& slot : slots) ++ranks[slot.host];
  if (const auto known = rounds_.find(ranks); known != rounds_.end()) return &known->second;

  const double mean_bytes =
      workload_.ParameterBytes(0, workload_.layers()) / workload_.terms().stages;
  planning::Demand demand{
      .upward = true,
      .payload_bytes = static_cast<uint64_t>(std::clamp(mean_bytes, 1.0, kDefaultMemoryBytes))};
  for (const auto [host, workers] : ranks) demand.receivers.push_back({host, workers});
  const size_t shards = std::min(ranks.size(), kMaxShards);
  for (size_t shard = 0; shard < shards; ++shard)
    demand.sources.push_back(demand.receivers[shard * ranks.size() / shards].node);
  BANYAN_ASSIGN_OR_RETURN(const planning::Plan plan,
                          planning::PlanTrees(network_, demand, network_.capacities()));
  const Rate rate = planning::TotalRate(plan.trees);
  demand.payload_bytes = 0;
  return &(rounds_[ranks] = {{rate, planning::RoundTime(demand, rate, planning::Depth(plan.trees))},
                             planning::UsageOf(plan.trees)});
}

}  // namespace banyan::partition
