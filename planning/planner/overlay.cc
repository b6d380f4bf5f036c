#include "planning/planner/overlay.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "planning/planner/routes.h"

namespace banyan::planning {
namespace {

constexpr SiteId kNoSite = std::numeric_limits<SiteId>::max();

// Up to this many sites at one distance all get a hop. Of more, a site takes the next few in ring
// order and those at powers of two, which still allows both a chain and a tree of logarithmic
// depth.
constexpr size_t kAllPairsLimit = 64;
constexpr size_t kRingNeighbours = 8;
// Up to this many optional relays keep their hops to every rack, since fanning out is their use.
constexpr size_t kFullFanOutLimit = 128;

}  // namespace

Overlay::Overlay(const Network& network, const Demand& demand)
    : network_(network), demand_(demand), sites_at_(network.topology().nodes().size()) {
  AddSites();
  std::vector<SiteId> visited_by(sites_at_.size(), kNoSite);
  for (SiteId site = 0; site < sites_.size(); ++site) AddHops(site, Candidates(site, visited_by));
}

void Overlay::AddSites() {
  std::vector<std::vector<Receiver>> members(sites_at_.size());
  std::vector<bool> receives(sites_at_.size());
  for (const Receiver& receiver : demand_.receivers) {
    members[network_.Anchor(receiver.node)].push_back(receiver);
    receives[receiver.node] = true;
  }
  const auto add = [&](Site::Kind kind, NodeId node, std::vector<Receiver> served) {
    sites_at_[network_.Anchor(node)].push_back(sites_.size());
    sites_.push_back({kind, node, std::move(served)});
    if (IsOptional(sites_.size() - 1)) ++optional_count_;
  };
  for (NodeId node = 0; node < sites_at_.size(); ++node) {
    relays_serve_all_ &= network_.HasRelay(node) || !network_.topology().IsSwitch(node);
    if (network_.IsFreeRelay(node)) {
      add(Site::Kind::kRelay, node, std::move(members[node]));
      continue;
    }
    // A worker forwards as well as a relay beside it would.
    if (network_.HasRelay(node) && !receives[node]) add(Site::Kind::kRelay, node, {});
    if (members[node].empty()) continue;
    fully_relayed_ &= !network_.topology().IsSwitch(node);
    add(Site::Kind::kRack, node, std::move(members[node]));
  }
  std::vector<SiteId> source_at(sites_at_.size(), kNoSite);
  for (const NodeId node : demand_.sources) {
    if (source_at[node] == kNoSite) {
      source_at[node] = sites_.size();
      sites_.push_back({Site::Kind::kSource, node});
    }
    source_sites_.push_back(source_at[node]);
  }
}

// Returns the sites with a shortest path from `parent` that passes no free relay. Any other hop
// does no better than two that meet at the relay.
std::vector<Overlay::Candidate> Overlay::Candidates(SiteId parent,
                                                    std::vector<SiteId>& visited_by) const {
  const NodeId node = sites_[parent].node;
  const NodeId start = network_.Anchor(node);
  std::vector<Candidate> candidates;
  std::vector<std::pair<NodeId, int>> queue = {{start, 0}};
  visited_by[start] = parent;
  for (size_t next = 0; next < queue.size(); ++next) {
    const auto [at, distance] = queue[next];
    const bool stops = at != node && network_.IsFreeRelay(at);
    // Around a free relay, the search may come by a longer path than routing would take.
    if (!sites_at_[at].empty() &&
        (distance <= 1 || network_.routes().Distance(at, start) == distance)) {
      for (const SiteId site : sites_at_[at]) {
        const bool behind_relay = stops && sites_[site].node != at;
        // Unsigned subtraction wraps, which closes the ring.
        if (site != parent && !behind_relay)
          candidates.push_back({distance, IsOptional(site), at - start, site});
      }
    }
    if (stops || (at != start && !network_.topology().IsSwitch(at))) continue;
    for (const Arc& arc : network_.Arcs(at)) {
      if (visited_by[arc.to] == parent || network_.Uplink(arc.to) != nullptr) continue;
      visited_by[arc.to] = parent;
      queue.emplace_back(arc.to, distance + 1);
    }
  }
  return candidates;
}

// Returns 1 if the site's processes are a link away from its anchor, and else 0.
int Overlay::UplinksOf(SiteId id) const {
  const Site& site = sites_[id];
  const NodeId node = site.kind == Site::Kind::kRack ? site.members.front().node : site.node;
  return network_.Uplink(node) != nullptr ? 1 : 0;
}

void Overlay::AddHops(SiteId parent, std::vector<Candidate> candidates) {
  const NodeId from = network_.Anchor(sites_[parent].node);
  const auto group = [](const Candidate& c) { return std::pair(c.distance, c.optional); };
  std::ranges::stable_sort(candidates);
  for (auto first = candidates.begin(); first != candidates.end();) {
    const auto last = std::find_if(first, candidates.end(),
                                   [&](const Candidate& c) { return group(c) != group(*first); });
    const auto size = static_cast<size_t>(last - first);
    const bool keep_all =
        size <= kAllPairsLimit || first->distance <= 1 ||
        (IsOptional(parent) && !first->optional && optional_count_ <= kFullFanOutLimit);
    for (size_t offset = 1; first != last; ++first, ++offset) {
      if (!keep_all && offset > kRingNeighbours && !std::has_single_bit(offset)) continue;
      const NodeId to = network_.Anchor(sites_[first->site].node);
      const bool one_link = first->distance + UplinksOf(parent) + UplinksOf(first->site) <= 1;
      fully_relayed_ &= one_link;
      sites_[parent].out.push_back(hops_.size());
      sites_[first->site].in.push_back(hops_.size());
      const Routes& routes = network_.routes();
      hops_.push_back({parent, first->site, &routes.BetweenAnchors(from, to),
                       demand_.upward ? &routes.BetweenAnchors(to, from) : nullptr, one_link});
    }
  }
}

}  // namespace banyan::planning
