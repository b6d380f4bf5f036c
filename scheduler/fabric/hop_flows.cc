#include "scheduler/fabric/hop_flows.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <vector>

#include "planning/planner/routes.h"

namespace banyan::scheduler {
namespace {

constexpr Rate kRateOfOneFlow = Rate::Gbps(25);
// Each engine has flows of its own. One thread cannot fill more than these, and pays for each.
constexpr double kMaxFlowsForRate = 4;
// With two paths, all of a hop's flows then hash onto the same one once in 128 times.
constexpr double kFlowsPerPath = 4;
// Flows that are smaller than this part of a link even out among themselves.
constexpr double kNegligibleLoad = 1.0 / 32;
constexpr double kMaxFlowsOfHop = 16;

// Counts the flows for `part` of a hop, which splits no further on the links that have as much.
uint32_t FlowsFor(const planning::Network& network, std::span<const planning::Use> uses, Rate rate,
                  double part) {
  double wanted = std::min(std::ceil(rate * part / kRateOfOneFlow - 1e-6), kMaxFlowsForRate);
  for (const auto [link, copies] : uses) {
    if (copies > part - 1e-6) continue;
    const double enough =
        std::ceil(rate * part / (network.capacities()[link] * kNegligibleLoad) - 1e-6);
    wanted = std::max(wanted, std::min(enough, std::round(kFlowsPerPath * part / copies)));
  }
  return static_cast<uint32_t>(std::clamp(wanted, 1.0, kMaxFlowsOfHop));
}

}  // namespace

HopFlows ChooseFlows(const planning::Network& network, const planning::Packing& trees,
                     bool hidden_paths) {
  absl::flat_hash_map<std::pair<planning::NodeId, planning::NodeId>, Rate> rates;
  for (const planning::Tree& tree : trees) {
    for (const planning::Vertex& vertex : tree.vertices | std::views::drop(1)) {
      const planning::NodeId parent = tree.vertices[vertex.parent].node;
      if (parent != vertex.node) rates[{parent, vertex.node}] += tree.rate;
    }
  }
  HopFlows flows;
  std::vector<planning::Use> uses;
  for (const auto& [hop, rate] : rates) {
    uses.clear();
    network.routes().Append(hop.first, hop.second, 1, uses);
    double on_card = 1;
    for (auto& [link, copies] : uses) {
      const bool between_switches = network.topology().IsSwitch(network.From(link)) &&
                                    network.topology().IsSwitch(network.To(link));
      if (!between_switches) on_card = std::min(on_card, copies);
      if (between_switches && hidden_paths) copies = std::min(copies, 0.5);
    }
    flows[hop] = {FlowsFor(network, uses, rate, 1), FlowsFor(network, uses, rate, on_card)};
  }
  return flows;
}

}  // namespace banyan::scheduler
