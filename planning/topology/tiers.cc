#include "planning/topology/tiers.h"

#include <algorithm>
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

std::vector<std::vector<NodeId>> Rows(const Topology& topology, const Neighbours& neighbours) {
  std::vector<std::vector<NodeId>> rows(1);
  std::vector<bool> placed(neighbours.size());
  for (NodeId node = 0; node < neighbours.size(); ++node) {
    placed[node] = !topology.IsSwitch(node);
    if (placed[node]) rows[0].push_back(node);
  }
  while (true) {
    std::vector<NodeId> row;
    for (const NodeId below : rows.back()) {
      for (const NodeId node : neighbours[below]) {
        if (!placed[node]) row.push_back(node);
        placed[node] = true;
      }
    }
    if (row.empty()) break;
    std::ranges::sort(row);
    rows.push_back(std::move(row));
  }
  std::vector<NodeId> apart;
  for (NodeId node = 0; node < neighbours.size(); ++node) {
    if (!placed[node]) apart.push_back(node);
  }
  if (!apart.empty()) rows.push_back(std::move(apart));
  return rows;
}

}  // namespace banyan::planning
