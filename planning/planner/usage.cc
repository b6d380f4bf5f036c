#include "planning/planner/usage.h"

#include <algorithm>

namespace banyan::planning {

Usage Sparse(std::span<const double> copies) {
  Usage usage;
  usage.reserve(std::ranges::count_if(copies, [](double count) { return count > 0; }));
  for (ResourceId resource = 0; resource < copies.size(); ++resource) {
    if (copies[resource] > 0) usage.push_back({resource, copies[resource]});
  }
  return usage;
}

Usage Merge(std::vector<Use> uses) {
  Usage usage;
  if (uses.empty()) return usage;
  const ResourceId highest = std::ranges::max(uses, {}, &Use::resource).resource;
  // A large tree touches much of the network, and then counting is faster than sorting.
  if (highest / 16 < uses.size()) {
    std::vector<double> copies(highest + 1);
    for (const Use& use : uses) copies[use.resource] += use.copies;
    return Sparse(copies);
  }
  std::ranges::sort(uses, {}, &Use::resource);
  for (const Use& use : uses) {
    if (!usage.empty() && usage.back().resource == use.resource) {
      usage.back().copies += use.copies;
    } else if (use.copies > 0) {
      usage.push_back(use);
    }
  }
  return usage;
}

Headroom HeadroomFor(const Usage& usage, std::span<const Rate> capacity) {
  Headroom headroom;
  for (const Use& use : usage) {
    const Rate rate = std::max(capacity[use.resource], Rate()) / use.copies;
    if (rate < headroom.rate) headroom = {rate, use.resource};
  }
  return headroom;
}

void AddLoad(const Usage& usage, Rate rate, std::span<Rate> load) {
  for (const Use& use : usage) load[use.resource] += rate * use.copies;
}

}  // namespace banyan::planning
