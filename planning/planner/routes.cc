#include "planning/planner/routes.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"

namespace banyan::planning {
namespace {

constexpr uint32_t kFar = 1U << 30;

}  // namespace

Routes::Routes(const Network& network)
    : network_(network),
      switch_arcs_(network.topology().nodes().size()),
      switch_index_(switch_arcs_.size()),
      table_of_(switch_arcs_.size()) {
  for (NodeId node = 0; node < switch_arcs_.size(); ++node) {
    if (network.topology().IsSwitch(node)) switch_index_[node] = switch_count_++;
    for (const Arc& arc : network.Arcs(node)) {
      if (network.topology().IsSwitch(arc.to)) switch_arcs_[node].push_back(arc);
    }
  }
}

std::optional<ResourceId> Routes::DirectLink(NodeId from, NodeId to) const {
  const std::optional<ResourceId> link = network_.LinkResource(from, to);
  return link && network_.LinkOf(*link).state == LinkState::kUp ? link : std::nullopt;
}

Routes::Distances Routes::Search(const std::vector<NodeId>& nearest, uint32_t distance) const {
  Distances distances(switch_count_, kFar);
  std::vector<NodeId> queue = nearest;
  for (const NodeId node : nearest) distances[switch_index_[node]] = distance;
  for (size_t next = 0; next < queue.size() && queue.size() < switch_count_; ++next) {
    const uint32_t onward = distances[switch_index_[queue[next]]] + 1;
    for (const Arc& arc : switch_arcs_[queue[next]]) {
      if (distances[switch_index_[arc.to]] != kFar) continue;
      distances[switch_index_[arc.to]] = onward;
      queue.push_back(arc.to);
    }
  }
  return distances;
}

const Routes::Distances& Routes::DistancesTo(NodeId anchor) const {
  if (table_of_[anchor] == nullptr) {
    std::pair<std::vector<NodeId>, uint32_t> key = {{anchor}, 0};
    if (!network_.topology().IsSwitch(anchor)) {
      key = {{}, 1};
      for (const Arc& arc : switch_arcs_[anchor]) key.first.push_back(arc.to);
    }
    const auto [entry, added] = tables_.try_emplace(key);
    if (added) entry->second = Search(key.first, key.second);
    table_of_[anchor] = &entry->second;
  }
  return *table_of_[anchor];
}

uint32_t Routes::AnchorDistance(NodeId from, NodeId to) const {
  if (from == to) return 0;
  if (network_.topology().IsSwitch(from)) return DistancesTo(to)[switch_index_[from]];
  if (switch_arcs_[from].size() < network_.Arcs(from).size() && DirectLink(from, to)) return 1;
  const Distances& distances = DistancesTo(to);
  uint32_t least = kFar;
  for (const Arc& arc : switch_arcs_[from]) {
    least = std::min(least, distances[switch_index_[arc.to]] + 1);
  }
  return least;
}

std::optional<int> Routes::Distance(NodeId from, NodeId to) const {
  if (from == to) return 0;
  const NodeId a = network_.Anchor(from);
  const NodeId b = network_.Anchor(to);
  const uint32_t distance = AnchorDistance(a, b);
  if (distance == kFar) return std::nullopt;
  return distance + (a != from ? 1 : 0) + (b != to ? 1 : 0);
}

const Usage& Routes::BetweenAnchors(NodeId from, NodeId to) const {
  const auto [entry, added] = usages_.try_emplace(uint64_t{from} << 32 | to);
  if (!added || from == to) return entry->second;
  if (const std::optional<ResourceId> link = DirectLink(from, to)) {
    return entry->second = {{*link, 1}};
  }
  const Distances& distances = DistancesTo(to);
  uint32_t distance = AnchorDistance(from, to);
  CHECK_LT(distance, kFar);
  std::vector<Use> uses;
  std::map<NodeId, double> front = {{from, 1}};
  for (; distance > 1; --distance) {
    const auto closer = [&](const Arc& arc) { return distances[switch_index_[arc.to]] < distance; };
    std::map<NodeId, double> next;
    for (const auto& [node, copies] : front) {
      const double part =
          copies / static_cast<double>(std::ranges::count_if(switch_arcs_[node], closer));
      for (const Arc& arc : switch_arcs_[node]) {
        if (!closer(arc)) continue;
        uses.push_back({arc.resource, part});
        next[arc.to] += part;
      }
    }
    front = std::move(next);
  }
  for (const auto& [node, copies] : front) {
    if (const std::optional<ResourceId> last = DirectLink(node, to))
      uses.push_back({*last, copies});
  }
  return entry->second = Merge(std::move(uses));
}

void Routes::Append(NodeId from, NodeId to, double copies, std::vector<Use>& uses) const {
  if (from == to) return;
  if (const Arc* uplink = network_.Uplink(from)) uses.push_back({uplink->resource, copies});
  if (const Arc* uplink = network_.Uplink(to)) uses.push_back({Reverse(uplink->resource), copies});
  if (network_.Anchor(from) == network_.Anchor(to)) return;
  for (const Use& use : BetweenAnchors(network_.Anchor(from), network_.Anchor(to))) {
    uses.push_back({use.resource, use.copies * copies});
  }
}

}  // namespace banyan::planning
