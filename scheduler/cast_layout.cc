#include "scheduler/cast_layout.h"

#include <algorithm>
#include <vector>

#include "net/cast/route.h"

namespace banyan {
namespace {

struct PlannedCast {
  // Returns whether there was room.
  bool Add(const std::optional<CastVertex::Switch>& added) {
    if (!added) return true;
    const size_t widest = std::max(ports, added->ports);
    if (RouteBytes(ids.size() + 1, widest) > kRouteBudget || std::ranges::count(ids, added->id) > 0)
      return false;
    ids.push_back(added->id);
    ports = widest;
    return true;
  }

  std::string salt = ClusterKey::Nonce();
  std::string sender_ip;
  std::vector<uint16_t> ids;
  size_t ports = 0;
  uint32_t receivers = 0;
};

}  // namespace

void LayOutCasts(std::span<const CastVertex> vertices, std::span<TreePart> parts) {
  std::vector<bool> leads_on(vertices.size());
  for (const CastVertex& vertex : vertices.subspan(1)) {
    if (vertex.reachable) leads_on[vertex.parent] = true;
  }
  std::vector<PlannedCast> casts;
  // Each vertex's list is in the order of its part's own.
  std::vector<std::vector<size_t>> casts_at(vertices.size());
  for (size_t index = 1; index < vertices.size(); ++index) {
    const CastVertex& vertex = vertices[index];
    const std::optional<CastVertex::Switch>& above = vertices[vertex.parent].replicates;
    if (!vertex.reachable || !(above || (vertex.replicates && leads_on[index]))) continue;
    std::vector<size_t>& known = casts_at[vertex.parent];
    // A process that is no switch needs a cast for each child.
    size_t place = above ? 0 : known.size();
    while (place < known.size() && !casts[known[place]].Add(vertex.replicates)) ++place;
    if (place == known.size()) {
      PlannedCast fresh{.sender_ip = vertex.parent_ip};
      if (!fresh.Add(above) || !fresh.Add(vertex.replicates)) continue;
      parts[vertex.parent].casts.push_back({fresh.salt, fresh.sender_ip});
      known.push_back(casts.size());
      casts.push_back(std::move(fresh));
    }
    const PlannedCast& cast = casts[known[place]];
    parts[vertex.parent].children[vertex.child].cast = place;
    parts[index].casts.push_back({cast.salt, cast.sender_ip, vertex.parent_ip});
    casts_at[index].push_back(known[place]);
  }
  for (size_t index = 1; index < vertices.size(); ++index) {
    TreePart& part = parts[index];
    if (part.casts.empty() || part.casts.front().starts_here()) continue;
    const auto is_copied = [](const TreePart::Child& child) { return child.cast == 0U; };
    if (part.rank || !std::ranges::all_of(part.children, is_copied))
      part.casts.front().receiver = casts[casts_at[index].front()].receivers++;
  }
}

}  // namespace banyan
