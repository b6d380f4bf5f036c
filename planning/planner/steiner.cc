#include "planning/planner/steiner.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

namespace banyan::planning {
namespace {

// Each effort may try this many sets of relays.
constexpr int kHastyTries = 8;
constexpr int kQuickTries = 96;
constexpr int kThoroughTries = 1024;
constexpr size_t kExhaustiveLimit = 10;  // kThorough is exact up to this many optional relays.

// `position_` has one of these values for a site that the root has not reached.
constexpr int kLeftOut = -1;
constexpr int kAllowed = -2;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<SiteId> With(std::vector<SiteId> relays, SiteId added) {
  relays.push_back(added);
  return relays;
}

std::vector<SiteId> Without(std::vector<SiteId> relays, SiteId dropped) {
  std::erase(relays, dropped);
  return relays;
}

// A PathSearch finds shortest paths from a growing tree. One search serves all steps, because
// joining a path to the tree only ever shortens distances.
class PathSearch {
 public:
  PathSearch(const Overlay& overlay, const SiteCosts& costs, std::optional<SiteId> banned,
             uint64_t& work)
      : overlay_(overlay),
        costs_(costs),
        banned_(banned),
        work_(work),
        distance_(overlay.sites().size(), kInfinity),
        previous_(distance_.size()),
        joined_(distance_.size()) {
    distance_[costs.root] = 0;
    joined_[costs.root] = true;
    Relax(costs.root);
  }

  // Joins the nearest site that is `wanted`, and returns the path to it: none if there is none.
  template <typename Predicate>
  std::vector<SiteId> JoinNearest(Predicate wanted) {
    std::vector<SiteId> path;
    while (path.empty() && !queue_.empty()) {
      const auto [length, site] = queue_.top();
      queue_.pop();
      if (length > distance_[site] || joined_[site]) continue;
      if (!wanted(site)) {
        Relax(site);
        continue;
      }
      for (SiteId step = site; !joined_[step]; step = previous_[step]) {
        joined_[step] = true;
        distance_[step] = 0;
        path.push_back(step);
      }
    }
    for (const SiteId step : path) Relax(step);
    return path;
  }

  // Queues again a site that an earlier search passed, but a later one wants.
  void Requeue(SiteId site) {
    if (distance_[site] < kInfinity) queue_.emplace(distance_[site], site);
  }

 private:
  using Entry = std::pair<double, SiteId>;

  void Relax(SiteId site) {
    work_ += overlay_.sites()[site].out.size();
    for (const HopId hop : overlay_.sites()[site].out) {
      const SiteId child = overlay_.hops()[hop].child;
      const double through = distance_[site] + costs_.hops[hop];
      if (through >= distance_[child] || !costs_.usable[child] || child == banned_) continue;
      distance_[child] = through;
      previous_[child] = site;
      queue_.emplace(through, child);
    }
  }

  const Overlay& overlay_;
  const SiteCosts& costs_;
  std::optional<SiteId> banned_;
  uint64_t& work_;
  std::vector<double> distance_;
  std::vector<SiteId> previous_;
  std::vector<bool> joined_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;
};

}  // namespace

std::optional<Skeleton> SteinerSearch::Run(const SiteCosts& costs, Effort effort) {
  costs_ = &costs;
  required_.clear();
  optional_.clear();
  position_.assign(overlay_.sites().size(), kLeftOut);
  for (SiteId site = 0; site < overlay_.sites().size(); ++site) {
    if (costs.usable[site]) (costs.receivers[site] > 0 ? required_ : optional_).push_back(site);
  }
  tries_left_ = effort == Effort::kHasty   ? kHastyTries
                : effort == Effort::kQuick ? kQuickTries
                                           : kThoroughTries;
  Skeleton best = Span(optional_.empty() ? Relays() : ShortestPathRelays({}, {}));
  if (best.cost == kInfinity) return std::nullopt;
  if (effort == Effort::kThorough && optional_.size() <= kExhaustiveLimit) {
    TryEverySet(best);
    return best;
  }
  if (effort == Effort::kThorough) TryOtherStarts(best);
  while (tries_left_ > 0 && ImproveOnce(best)) {
  }
  return best;
}

// Runs Takahashi and Matsuyama's heuristic, which keeps joining the nearest receiver to the tree.
SteinerSearch::Relays SteinerSearch::ShortestPathRelays(std::optional<SiteId> first,
                                                        std::optional<SiteId> banned) {
  PathSearch search(overlay_, *costs_, banned, work_);
  const auto required = [this](SiteId site) { return costs_->receivers[site] > 0; };
  Relays relays;
  size_t missing = required_.size();
  const auto take = [&](const std::vector<SiteId>& path) {
    for (const SiteId site : path) {
      if (required(site)) {
        --missing;
      } else {
        relays.push_back(site);
      }
    }
    return !path.empty();
  };
  if (first) {
    take(search.JoinNearest([&](SiteId site) { return site == first; }));
    for (const SiteId site : required_) search.Requeue(site);
  }
  while (missing > 0 && take(search.JoinNearest(required))) {
  }
  return relays;
}

// Returns whether the root reaches every receiver through `relays`.
bool SteinerSearch::CollectEdges(const Relays& relays) {
  for (const SiteId site : required_) position_[site] = kAllowed;
  for (const SiteId site : relays) position_[site] = kAllowed;
  reached_.assign(1, costs_->root);
  edges_.clear();
  edge_hops_.clear();
  for (uint32_t from = 0; from < reached_.size(); ++from) {
    const std::vector<HopId>& out = overlay_.sites()[reached_[from]].out;
    work_ += out.size();
    for (const HopId hop : out) {
      const SiteId child = overlay_.hops()[hop].child;
      if (position_[child] == kLeftOut) continue;
      if (position_[child] == kAllowed) {
        position_[child] = static_cast<int>(reached_.size());
        reached_.push_back(child);
      }
      edges_.push_back({from, static_cast<uint32_t>(position_[child]), costs_->hops[hop]});
      edge_hops_.push_back(hop);
    }
  }
  const bool complete =
      std::ranges::all_of(required_, [&](SiteId site) { return position_[site] >= 0; });
  for (const SiteId site : relays) position_[site] = kLeftOut;
  return complete;
}

Skeleton SteinerSearch::Span(const Relays& relays) {
  Skeleton tree;
  if (!CollectEdges(relays)) return tree;
  work_ += 200 + 40 * edges_.size();
  const std::span<const int> entering = arborescence_.Solve(reached_.size(), edges_);

  std::vector<int> feeder(reached_.size(), -1);
  for (int edge = 0; std::cmp_less(edge, edges_.size()); ++edge) {
    const uint32_t to = edges_[edge].to;
    if (costs_->receivers[reached_[to]] < 2) continue;
    const double least = feeder[to] < 0 ? costs_->within[reached_[to]] : edges_[feeder[to]].cost;
    if (edges_[edge].cost < least) feeder[to] = edge;
  }

  tree.cost = 0;
  std::vector<bool> kept(reached_.size());
  kept[0] = true;
  const auto keep = [&](uint32_t vertex) {
    for (; !kept[vertex]; vertex = edges_[entering[vertex]].from) {
      kept[vertex] = true;
      tree.cost += edges_[entering[vertex]].cost;
      tree.hops.push_back(edge_hops_[entering[vertex]]);
      if (costs_->receivers[reached_[vertex]] == 0) tree.relays.push_back(reached_[vertex]);
    }
  };
  for (uint32_t vertex = 1; vertex < reached_.size(); ++vertex) {
    const uint32_t receivers = costs_->receivers[reached_[vertex]];
    if (receivers == 0) continue;
    keep(vertex);
    if (feeder[vertex] < 0) {
      tree.cost += (receivers - 1) * costs_->within[reached_[vertex]];
    } else {
      keep(edges_[feeder[vertex]].from);
      tree.cost += (receivers - 1) * edges_[feeder[vertex]].cost;
      tree.feeders.push_back(edge_hops_[feeder[vertex]]);
    }
  }
  return tree;
}

bool SteinerSearch::Try(const Relays& relays, Skeleton& best) {
  if (tries_left_ == 0) return false;
  --tries_left_;
  Skeleton tree = Span(relays);
  if (tree.cost >= best.cost * (1 - 1e-12)) return false;
  best = std::move(tree);
  return true;
}

// Returns the unused relays that could pass a copy between two sites of the tree, cheapest first.
SteinerSearch::Relays SteinerSearch::PromisingRelays(const Skeleton& tree) {
  std::vector<bool> in_tree(overlay_.sites().size());
  in_tree[costs_->root] = true;
  for (const HopId hop : tree.hops) in_tree[overlay_.hops()[hop].child] = true;
  std::vector<std::pair<double, SiteId>> ranked;
  for (const SiteId relay : optional_) {
    if (in_tree[relay]) continue;
    const Site& site = overlay_.sites()[relay];
    work_ += site.in.size() + site.out.size();
    std::vector<SiteId> parents;
    for (const HopId hop : site.in) {
      if (in_tree[overlay_.hops()[hop].parent]) parents.push_back(overlay_.hops()[hop].parent);
    }
    double cost = 0;
    double children = 0;
    for (const HopId hop : site.out) {
      const SiteId child = overlay_.hops()[hop].child;
      if (!in_tree[child] || parents.empty() || (parents.size() == 1 && parents[0] == child)) {
        continue;
      }
      cost += costs_->hops[hop];
      ++children;
    }
    if (children > 0) ranked.emplace_back(cost / (children * children), relay);
  }
  std::ranges::sort(ranked);
  Relays relays;
  for (const auto& [rank, relay] : ranked) relays.push_back(relay);
  return relays;
}

// Makes one sweep of dropping, exchanging and adding single relays.
bool SteinerSearch::ImproveOnce(Skeleton& best) {
  bool improved = false;
  for (const SiteId used : Relays(best.relays)) improved |= Try(Without(best.relays, used), best);
  for (const SiteId unused : PromisingRelays(best)) {
    improved |= Try(With(best.relays, unused), best);
    for (const SiteId used : Relays(best.relays)) {
      if (used == unused) continue;
      improved |= Try(With(Without(best.relays, used), unused), best);
    }
  }
  return improved;
}

void SteinerSearch::TryEverySet(Skeleton& best) {
  for (uint32_t set = 0; set < 1U << optional_.size(); ++set) {
    Relays relays;
    for (size_t i = 0; i < optional_.size(); ++i) {
      if ((set >> i & 1) != 0) relays.push_back(optional_[i]);
    }
    Try(relays, best);
  }
}

// Beyond two tiers, a better tree may differ by a whole path of relays, which no single move finds.
void SteinerSearch::TryOtherStarts(Skeleton& best) {
  Try(optional_, best);
  for (const SiteId used : Relays(best.relays)) {
    if (tries_left_ > kThoroughTries * 7 / 8) Try(ShortestPathRelays({}, used), best);
  }
  for (const SiteId relay : optional_) {
    if (tries_left_ <= kThoroughTries * 3 / 4) break;
    const Relays through = ShortestPathRelays(relay, {});
    Try(through, best);
    Relays both = best.relays;
    both.insert(both.end(), through.begin(), through.end());
    Try(both, best);
  }
}

}  // namespace banyan::planning
