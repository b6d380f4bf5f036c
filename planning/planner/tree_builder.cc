#include "planning/planner/tree_builder.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "planning/planner/grow_tree.h"
#include "planning/planner/hop_prices.h"

namespace banyan::planning {
namespace {

// The price is in crossings. Of two ways over the same links, it favours the one that stops at each
// relay, where the load is known and not only an average over equal-cost paths.
constexpr double kLongHopPrice = 1e-4;

}  // namespace

void TreeBuilder::PriceHops(const Site& parent, double send, const Prices& prices,
                            SiteCosts& costs) {
  for (const HopId id : parent.out) {
    const Hop& hop = overlay_.hops()[id];
    costs.hops[id] = send + HopPrice(overlay_, prices, hop) +
                     (hop.one_link ? 0 : kLongHopPrice * prices.crossing());
    work_ += 8 + (hop.up != nullptr ? 4 : 2) * hop.down->size();
  }
}

SiteCosts TreeBuilder::Price(uint32_t source, const Prices& prices, Gateways& gateways) {
  const std::vector<Site>& sites = overlay_.sites();
  const NodeId root = demand().sources[source];
  SiteCosts costs{.root = overlay_.SiteOfSource(source),
                  .hops = std::vector<double>(overlay_.hops().size()),
                  .usable = std::vector<bool>(sites.size()),
                  .receivers = std::vector<uint32_t>(sites.size()),
                  .within = std::vector<double>(sites.size())};
  gateways.resize(sites.size());
  for (SiteId id = 0; id < sites.size(); ++id) {
    const Site& site = sites[id];
    const bool relay = site.kind == Site::Kind::kRelay;
    double send = std::numeric_limits<double>::infinity();
    if (site.kind == Site::Kind::kRack) {
      for (const Receiver& member : site.members) {
        if (member.node == root) continue;
        ++costs.receivers[id];
        const double price = EndPrice(overlay_, prices, {.node = member.node, .parent = true});
        if (price < send) std::tie(send, gateways[id]) = std::pair(price, member);
      }
      costs.usable[id] = costs.receivers[id] > 0;
      if (costs.usable[id]) costs.within[id] = send;
    } else {
      send = EndPrice(overlay_, prices, {site.node, relay, true});
      costs.usable[id] = relay && site.node != root;
      // A free relay serves its members at a cost that no choice changes, so they count as one.
      costs.receivers[id] =
          std::ranges::any_of(site.members, [&](const Receiver& r) { return r.node != root; });
    }
    if (costs.usable[id] || id == costs.root) PriceHops(site, send, prices, costs);
  }
  return costs;
}

// Turns a tree of sites into a tree of nodes.
Tree TreeBuilder::Flesh(uint32_t source, const Skeleton& skeleton, const Gateways& gateways) {
  const std::vector<Site>& sites = overlay_.sites();
  const NodeId root = demand().sources[source];
  std::vector<std::vector<SiteId>> children(sites.size());
  for (const HopId hop : skeleton.hops) {
    children[overlay_.hops()[hop].parent].push_back(overlay_.hops()[hop].child);
  }
  std::vector<Vertex> vertices = {{.node = root}};
  std::vector<SiteId> order = {overlay_.SiteOfSource(source)};
  std::vector<uint32_t> vertex_of(sites.size());
  for (uint32_t parent = 0; parent < order.size(); ++parent) {
    for (const SiteId site : children[order[parent]]) {
      vertex_of[site] = order.size();
      order.push_back(site);
      vertices.push_back(sites[site].kind == Site::Kind::kRack
                             ? Vertex{gateways[site].node, parent, gateways[site].workers}
                             : Vertex{sites[site].node, parent, 0});
    }
  }
  std::vector<uint32_t> server_of = vertex_of;
  for (const HopId hop : skeleton.feeders) {
    server_of[overlay_.hops()[hop].child] = vertex_of[overlay_.hops()[hop].parent];
  }
  for (const SiteId site : order) {
    for (const Receiver& member : sites[site].members) {
      if (member.node == root || member.node == vertices[vertex_of[site]].node) continue;
      vertices.push_back({member.node, server_of[site], member.workers});
    }
  }
  work_ += 48 * vertices.size();
  return MakeTree(network(), demand(), source, std::move(vertices));
}

std::optional<Tree> TreeBuilder::Cheapest(uint32_t source, const Prices& prices, Effort effort) {
  Gateways gateways;
  const std::optional<Skeleton> skeleton = search_.Run(Price(source, prices, gateways), effort);
  if (!skeleton) return std::nullopt;
  return Flesh(source, *skeleton, gateways);
}

std::optional<Tree> TreeBuilder::LeastLoaded(uint32_t source, Prices& prices, double depth_price,
                                             Effort effort) {
  Gateways gateways;
  const std::optional<Skeleton> skeleton = search_.Run(Price(source, prices, gateways), effort);
  if (!skeleton) return std::nullopt;
  Tree cheapest = Flesh(source, *skeleton, gateways);
  if (overlay_.fully_relayed()) return cheapest;

  std::vector<bool> spanned(overlay_.sites().size());
  for (const HopId hop : skeleton->hops) spanned[overlay_.hops()[hop].child] = true;
  Tree grown = MakeTree(network(), demand(), source,
                        GrowTree(overlay_, source, spanned, prices, depth_price, work_));
  const auto price = [&](const Tree& tree) {
    return prices.Of(tree.usage) + depth_price * tree.depth;
  };
  // Where the two use the same links, the cheapest one stops at more relays.
  if (grown.usage.size() < cheapest.usage.size() &&
      prices.Of(cheapest.usage) <= prices.Of(grown.usage) + kLongHopPrice) {
    return cheapest;
  }
  return price(grown) < price(cheapest) ? std::move(grown) : std::move(cheapest);
}

Usage TreeBuilder::Unavoidable(uint32_t source) const {
  const NodeId root = demand().sources[source];
  std::vector<Use> uses;
  const auto add = [&](Use use) { uses.push_back(use); };
  for (const Receiver& receiver : demand().receivers) {
    if (receiver.node != root) ForEachUse(overlay_, {.node = receiver.node}, add);
  }
  if (!uses.empty()) ForEachUse(overlay_, {.node = root, .parent = true}, add);
  return Merge(std::move(uses));
}

}  // namespace banyan::planning
