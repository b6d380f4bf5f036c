// Routes is the part of a Network that models ordinary routing: traffic follows the shortest paths
// over links that are up, passes only through switches, and splits evenly at each branch. Routes
// are found on first use and kept for pairs of anchors, so a rack's hosts add no cost.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "planning/planner/network.h"
#include "planning/planner/usage.h"

namespace banyan::planning {

class Routes {
 public:
  explicit Routes(const Network& network);

  // Returns the number of links on a shortest path, if there is a path.
  std::optional<int> Distance(NodeId from, NodeId to) const;

  // Returns what one copy uses between two anchors that have a path. The reference stays valid.
  const Usage& BetweenAnchors(NodeId from, NodeId to) const;

  // Appends what `copies` use between any two nodes that have a path.
  void Append(NodeId from, NodeId to, double copies, std::vector<Use>& uses) const;

  // Returns the arcs from `node` that lead to switches.
  std::span<const Arc> SwitchArcs(NodeId node) const { return switch_arcs_[node]; }

 private:
  // Distances has every switch's distance to one anchor, by its position in `switch_index_`.
  using Distances = std::vector<uint32_t>;

  std::optional<ResourceId> DirectLink(NodeId from, NodeId to) const;
  const Distances& DistancesTo(NodeId anchor) const;
  Distances Search(const std::vector<NodeId>& nearest, uint32_t distance) const;
  uint32_t AnchorDistance(NodeId from, NodeId to) const;

  const Network& network_;
  std::vector<std::vector<Arc>> switch_arcs_;
  std::vector<uint32_t> switch_index_;
  uint32_t switch_count_ = 0;
  // The key is the nearest switches and their distance, so hosts on the same ones share a table.
  mutable std::map<std::pair<std::vector<NodeId>, uint32_t>, Distances> tables_;
  mutable std::vector<const Distances*> table_of_;
  mutable std::unordered_map<uint64_t, Usage> usages_;
};

}  // namespace banyan::planning
