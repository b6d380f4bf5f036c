// Looks for the cheapest tree of an overlay when every hop has a fixed cost. For a given set of
// relays that is a spanning tree, which is found exactly, so the search is over sets of relays.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "planning/planner/arborescence.h"
#include "planning/planner/overlay.h"

namespace banyan::planning {

// One tree's view of the overlay.
struct SiteCosts {
  SiteId root = 0;
  std::vector<double> hops;
  // The rest is by site.
  std::vector<bool> usable;
  std::vector<uint32_t> receivers;  // A site that has any must be in the tree.
  std::vector<double> within;       // What a rack pays to pass a copy from one member to another.
};

// A tree of sites.
struct Skeleton {
  double cost = std::numeric_limits<double>::infinity();
  std::vector<HopId> hops;  // The hops are in no order.
  // The hops by which racks' members after the first are served, where that is not from within.
  std::vector<HopId> feeders;
  std::vector<SiteId> relays;  // The optional ones that it uses.
};

enum class Effort {
  kHasty,     // Little more than shortest paths, for a tree that will be routed many times.
  kQuick,     // A local search from there.
  kThorough,  // Every set of relays where they are few, which is exact; otherwise many starts.
};

class SteinerSearch {
 public:
  explicit SteinerSearch(const Overlay& overlay) : overlay_(overlay) {}

  // It is empty if some receiver cannot be reached.
  std::optional<Skeleton> Run(const SiteCosts& costs, Effort effort);

  // Steps taken so far: a measure of time that is the same on every machine.
  uint64_t work() const { return work_; }

 private:
  using Relays = std::vector<SiteId>;

  Relays ShortestPathRelays(std::optional<SiteId> first, std::optional<SiteId> banned);
  bool CollectEdges(const Relays& relays);
  Skeleton Span(const Relays& relays);
  bool Try(const Relays& relays, Skeleton& best);
  Relays PromisingRelays(const Skeleton& tree);
  bool ImproveOnce(Skeleton& best);
  void TryEverySet(Skeleton& best);
  void TryOtherStarts(Skeleton& best);

  const Overlay& overlay_;
  uint64_t work_ = 0;

  // These last for one Run.
  const SiteCosts* costs_ = nullptr;
  std::vector<SiteId> required_;
  Relays optional_;
  int tries_left_ = 0;

  // These last for one Span: the sites that the root reaches, and the hops between them.
  std::vector<SiteId> reached_;
  std::vector<int> position_;
  std::vector<Arborescence::Edge> edges_;
  std::vector<HopId> edge_hops_;
  Arborescence arborescence_;
};

}  // namespace banyan::planning
