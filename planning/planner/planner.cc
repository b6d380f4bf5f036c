#include "planning/planner/planner.h"

#include <algorithm>
#include <optional>
#include <random>
#include <utility>

#include "base/status.h"
#include "planning/planner/balancer.h"
#include "planning/planner/cut_bound.h"
#include "planning/planner/path_aware.h"
#include "planning/planner/prices.h"
#include "planning/planner/refusal.h"
#include "planning/planner/routes.h"
#include "planning/planner/tree_builder.h"

namespace banyan::planning {
namespace {

// Among the trees with the fewest crossings, returns one whose switches are drawn uniformly, from
// the demand's seed: on two tiers, a tree through a random spine. Returns nothing if no tree
// reaches everyone.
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

// Rates that differ by less are the same rate, but for rounding.
constexpr double kRounding = 1e-7;
// The tree of a source that owns nothing gets this part of the total rate.
constexpr double kTokenShare = 1e-6;

absl::StatusOr<Tree> Star(const Network& network, const Demand& demand, uint32_t source) {
  for (const Receiver& receiver : demand.receivers) {
    if (!network.routes().Distance(demand.sources[source], receiver.node)) {
      return Unreachable(network, demand.sources[source], receiver.node);
    }
  }
  return MakeStar(network, demand, source);
}

// Returns one tree that ignores load, or the reason why the source has none.
absl::StatusOr<Tree> FirstTree(TreeBuilder& builder, uint32_t source) {
  const Network& network = builder.network();
  const Demand& demand = builder.demand();
  std::optional<Tree> tree;
  if (demand.routing == Routing::kRandom) {
    tree = RandomTree(builder, source);
  } else if (demand.routing == Routing::kPathAware) {
    const Prices crossings(std::vector<double>(network.capacities().size(), 1), 1);
    tree = builder.Cheapest(source, crossings, Effort::kQuick);
  }
  if (tree) return *std::move(tree);
  if (demand.routing != Routing::kUnicast) {
    // Some receivers may have no route of their own, and yet be within reach of other receivers.
    const Demand alone{.sources = {demand.sources[source]}, .receivers = demand.receivers};
    const Cut cut = ThinnestCut(network, alone, network.capacities());
    if (cut.rate <= Rate()) return Unreachable(network, demand.sources[source], cut.receiver);
  }
  return Star(network, demand, source);
}

// Gives each source's one tree its share, or an even one.
Packing AtShares(Packing trees, const Demand& demand) {
  for (Tree& tree : trees) {
    tree.rate = Rate::BitsPerSecond(demand.shares.empty() ? 1 : demand.shares[tree.source]);
  }
  std::erase_if(trees, [](const Tree& tree) { return tree.rate <= Rate(); });
  return trees;
}

// Makes the rates of each source add up to exactly its share, and all of them to 1 bit a second.
Plan Normalise(Packing trees, const Demand& demand, const Packing& first_trees) {
  if (trees.empty()) trees = AtShares(first_trees, demand);
  ScaleTo(Rate::BitsPerSecond(1), trees);
  std::vector<double> found(demand.sources.size());
  for (const Tree& tree : trees) found[tree.source] += tree.rate.bits_per_second();
  Plan plan{std::move(trees), demand.shares.empty() ? found : demand.shares};
  for (Tree& tree : plan.trees) {
    tree.rate = tree.rate * (std::max(plan.shares[tree.source], kTokenShare) / found[tree.source]);
  }
  for (uint32_t source = 0; source < found.size(); ++source) {
    if (found[source] > 0) continue;
    plan.trees.push_back(first_trees[source]);
    plan.trees.back().rate = Rate::BitsPerSecond(std::max(plan.shares[source], kTokenShare));
  }
  std::ranges::stable_sort(
      plan.trees, {}, [](const Tree& tree) { return std::pair(tree.source, Rate() - tree.rate); });
  return plan;
}

}  // namespace

absl::StatusOr<Plan> PlanTrees(const Network& network, const Demand& demand,
                               std::span<const Rate> available, std::span<const Rate> others) {
  TreeBuilder builder(network, demand);
  Packing first_trees;
  for (uint32_t source = 0; source < demand.sources.size(); ++source) {
    BANYAN_ASSIGN_OR_RETURN(first_trees.emplace_back(), FirstTree(builder, source));
  }
  const Rate wanted = demand.rate.value_or(Rate());
  const Cut cut = ThinnestCut(network, demand, available);
  if (cut.rate <= Rate() || cut.rate < wanted * (1 - kRounding)) {
    return CutTooThin(network, cut, wanted);
  }

  Packing trees = AtShares(first_trees, demand);
  const bool local =
      std::ranges::all_of(first_trees, [](const Tree& tree) { return tree.usage.empty(); });
  if (demand.routing == Routing::kPathAware && !local) {
    trees = PlanPathAware(builder, available, others, first_trees, cut);
  }
  Plan plan = Normalise(std::move(trees), demand, first_trees);
  const Headroom headroom = HeadroomFor(UsageOf(plan.trees), available);
  if (headroom.rate <= Rate() || headroom.rate < wanted * (1 - kRounding)) {
    return BottleneckFull(network, headroom, wanted);
  }
  ScaleTo(demand.rate.value_or(headroom.bottleneck ? headroom.rate : kLocalRate), plan.trees);
  return plan;
}

double Contention(const Network& network, const Usage& usage, Rate rate,
                  std::span<const Rate> others) {
  const Topology& topology = network.topology();
  double fullest = 0;
  for (const auto [resource, copies] : usage) {
    if (!network.IsLink(resource) || !topology.IsSwitch(network.From(resource)) ||
        !topology.IsSwitch(network.To(resource))) {
      continue;
    }
    const Rate load = rate * copies + (others.empty() ? Rate() : others[resource]);
    fullest = std::max(fullest, load / network.capacities()[resource]);
  }
  return fullest;
}

}  // namespace banyan::planning
