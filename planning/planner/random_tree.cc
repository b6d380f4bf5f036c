#include "planning/planner/random_tree.h"

#include <random>
#include <vector>

#include "planning/planner/balancer.h"
#include "planning/planner/prices.h"

namespace banyan::planning {

std::optional<Tree> RandomTree(TreeBuilder& builder, uint32_t source) {
  const Network& network = builder.network();
  const Demand& demand = builder.demand();
  // A host's link gets room for one copy, whatever its speed, so that workers forward in a chain.
  std::vector<Rate> room(network.capacities().size(), kUnlimited);
  for (ResourceId link = 0; network.IsLink(link); ++link) {
    const bool of_host =
        !network.topology().IsSwitch(network.From(link)) && !network.HasRelay(network.From(link));
    if (of_host) room[link] = Rate::BitsPerSecond(demand.upward ? 2 : 1);
  }
  Prices prices(network, room, {});
  prices.set_rate(Rate::BitsPerSecond(1));

  std::seed_seq seed{demand.seed, demand.seed >> 32, uint64_t{source}};
  std::mt19937_64 random(seed);
  // The scale is so small that all of a tree's draws together never outweigh one crossing.
  const double scale = 0.25 / static_cast<double>(network.topology().nodes().size());
  for (NodeId node = 0; node < network.topology().nodes().size(); ++node) {
    if (!network.topology().IsSwitch(node)) continue;
    const double draw = static_cast<double>(random() >> 11) * 0x1p-53;
    for (const Arc& arc : network.Arcs(node)) prices.AddToll(arc.resource, scale * draw);
  }
  return builder.LeastLoaded(source, prices, kSlightDepthPrice);
}

}  // namespace banyan::planning
