// A SteinerSearch looks for an overlay's cheapest tree when every hop has a fixed cost. For a given
// set of relays that is a spanning tree, which is found exactly, so it searches sets of relays.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "planning/planner/arborescence.h"
#include "planning/planner/overlay.h"

namespace banyan::planning {

// SiteCosts has the overlay's costs for one tree.
struct SiteCosts {
  SiteId root = 0;
  std::vector<double> hops;
  // The remaining fields are indexed by site.
  std::vector<bool> usable;
  std::vector<uint32_t> receivers;  // A site that has any must be in the tree.
  std::vector<double> within;       // A rack pays this to pass a copy from one member to another.
};

// A Skeleton is a tree of sites, and not yet of nodes.
struct Skeleton {
  double cost = std::numeric_limits<double>::infinity();
  std::vector<HopId> hops;  // The hops are in no order.
  // These hops serve a rack's members after the first, where they are not served from within.
  std::vector<HopId> feeders;
  std::vector<SiteId> relays;  // The tree uses these optional relays.
};

enum class Effort {
  kHasty,  // The search is little more than shortest paths, for a tree that is routed many times.
  kQuick,  // A local search goes on from the shortest paths.
  kThorough,  // The search tries every set of relays if they are few, and else many starts.
};

class SteinerSearch {
 public:
  explicit SteinerSearch(const Overlay& overlay) : overlay_(overlay) {}

  // Returns nothing if some receiver cannot be reached.
  std::optional<Skeleton> Run(const SiteCosts& costs, Effort effort);

  // Returns the steps taken so far, a measure of time that is the same on every machine.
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

  // The next fields last for one Run.
  const SiteCosts* costs_ = nullptr;
  std::vector<SiteId> required_;
  Relays optional_;
  int tries_left_ = 0;

  // The next fields last for one Span, and hold the sites that the root reaches and their hops.
  std::vector<SiteId> reached_;
  std::vector<int> position_;
  std::vector<Arborescence::Edge> edges_;
  std::vector<HopId> edge_hops_;
  Arborescence arborescence_;
};

}  // namespace banyan::planning
