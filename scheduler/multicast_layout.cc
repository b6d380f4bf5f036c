#include "scheduler/multicast_layout.h"

#include <algorithm>
#include <vector>

#include "net/multicast/route.h"

namespace banyan::scheduler {
namespace {

struct PlannedMulticast {
  // Adds the switch, if there is one. Returns whether the header had room.
  bool Add(const std::optional<MulticastVertex::Switch>& added) {
    if (!added) return true;
    const size_t widest = std::max(ports, added->ports);
    if (net::RouteBytes(ids.size() + 1, widest) > net::kRouteBudget ||
        std::ranges::count(ids, added->id) > 0)
      return false;
    ids.push_back(added->id);
    ports = widest;
    return true;
  }

  std::string salt = net::ClusterKey::Nonce();
  std::string sender_ip;
  std::vector<uint16_t> ids;
  size_t ports = 0;
  uint32_t receivers = 0;
};

}  // namespace

void LayOutMulticasts(std::span<const MulticastVertex> vertices, std::span<net::TreePart> parts) {
  std::vector<bool> leads_on(vertices.size());
  for (const MulticastVertex& vertex : vertices.subspan(1)) {
    if (vertex.reachable) leads_on[vertex.parent] = true;
  }
  std::vector<PlannedMulticast> multicasts;
  // Each vertex's list is in the same order as its part's `multicasts`.
  std::vector<std::vector<size_t>> multicasts_at(vertices.size());
  for (size_t index = 1; index < vertices.size(); ++index) {
    const MulticastVertex& vertex = vertices[index];
    const std::optional<MulticastVertex::Switch>& above = vertices[vertex.parent].replicates;
    if (!vertex.reachable || !(above || (vertex.replicates && leads_on[index]))) continue;
    std::vector<size_t>& known = multicasts_at[vertex.parent];
    // A process that is no switch needs a multicast for each child.
    size_t place = above ? 0 : known.size();
    while (place < known.size() && !multicasts[known[place]].Add(vertex.replicates)) ++place;
    if (place == known.size()) {
      PlannedMulticast fresh{.sender_ip = vertex.parent_ip};
      if (!fresh.Add(above) || !fresh.Add(vertex.replicates)) continue;
      parts[vertex.parent].multicasts.push_back({fresh.salt, fresh.sender_ip});
      known.push_back(multicasts.size());
      multicasts.push_back(std::move(fresh));
    }
    const PlannedMulticast& multicast = multicasts[known[place]];
    parts[vertex.parent].children[vertex.child].multicast = place;
    parts[index].multicasts.push_back({multicast.salt, multicast.sender_ip, vertex.parent_ip});
    multicasts_at[index].push_back(known[place]);
  }
  for (size_t index = 1; index < vertices.size(); ++index) {
    net::TreePart& part = parts[index];
    if (part.multicasts.empty() || part.multicasts.front().starts_here()) continue;
    const auto is_copied = [](const net::TreePart::Child& child) { return child.multicast == 0U; };
    if (part.rank || !std::ranges::all_of(part.children, is_copied))
      part.multicasts.front().receiver = multicasts[multicasts_at[index].front()].receivers++;
  }
}

}  // namespace banyan::scheduler
