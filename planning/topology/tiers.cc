#include "planning/topology/tiers.h"

#include <utility>

namespace banyan::planning {

Neighbours NeighboursIn(const Topology& topology) {
  Neighbours neighbours(topology.nodes().size());
  for (const Link& link : topology.links()) {
    neighbours[link.a].push_back(link.b);
    neighbours[link.b].push_back(link.a);
  }
  return neighbours;
}

std::vector<size_t> Distances(const Neighbours& neighbours, std::vector<NodeId> starts) {
  std::vector<size_t> distances(neighbours.size(), kUnreached);
  for (const NodeId start : starts) distances[start] = 0;
  std::vector<NodeId> queue = std::move(starts);
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const NodeId node : neighbours[queue[next]]) {
      if (distances[node] != kUnreached) continue;
      distances[node] = distances[queue[next]] + 1;
      queue.push_back(node);
    }
  }
  return distances;
}

std::vector<std::vector<NodeId>> Rows(const Topology& topology, const Neighbours& neighbours) {
  std::vector<NodeId> hosts;
  for (NodeId node = 0; node < neighbours.size(); ++node) {
    if (!topology.IsSwitch(node)) hosts.push_back(node);
  }
  const std::vector<size_t> levels = Distances(neighbours, std::move(hosts));
  std::vector<std::vector<NodeId>> rows(1);
  std::vector<NodeId> apart;
  for (NodeId node = 0; node < levels.size(); ++node) {
    if (levels[node] != kUnreached && levels[node] >= rows.size()) rows.resize(levels[node] + 1);
    (levels[node] == kUnreached ? apart : rows[levels[node]]).push_back(node);
  }
  if (!apart.empty()) rows.push_back(std::move(apart));
  return rows;
}

}  // namespace banyan::planning
