#include "lab/network/forwarding.h"

#include <algorithm>

namespace banyan::lab {
namespace {

// Each destination keeps a different run of the links, so that together they use them all.
void Trim(std::vector<planning::LinkId>& links, planning::NodeId destination) {
  if (links.size() <= kMaxNextHops) return;
  std::ranges::rotate(links, links.begin() + destination * kMaxNextHops % links.size());
  links.resize(kMaxNextHops);
}

}  // namespace

std::vector<ForwardingTable> ForwardingTables(const planning::Topology& topology) {
  const size_t nodes = topology.nodes().size();
  std::vector<std::vector<planning::LinkId>> links_at(nodes);
  for (planning::LinkId id = 0; id < topology.links().size(); ++id) {
    const planning::Link& link = topology.links()[id];
    if (link.state != planning::LinkState::kUp) continue;
    links_at[link.a].push_back(id);
    links_at[link.b].push_back(id);
  }

  std::vector<ForwardingTable> tables(nodes, ForwardingTable(nodes));
  for (planning::NodeId destination = 0; destination < nodes; ++destination) {
    std::vector<int> distance(nodes, -1);
    distance[destination] = 0;
    std::vector<planning::NodeId> queue = {destination};
    for (size_t next = 0; next < queue.size(); ++next) {
      const planning::NodeId nearer = queue[next];
      Trim(tables[nearer][destination], destination);
      if (nearer != destination && !topology.IsSwitch(nearer)) continue;
      for (const planning::LinkId id : links_at[nearer]) {
        const planning::NodeId farther = OtherEnd(topology.links()[id], nearer);
        if (distance[farther] < 0) {
          distance[farther] = distance[nearer] + 1;
          queue.push_back(farther);
        }
        if (distance[farther] == distance[nearer] + 1) tables[farther][destination].push_back(id);
      }
    }
  }
  return tables;
}

}  // namespace banyan::lab
