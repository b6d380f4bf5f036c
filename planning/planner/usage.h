// A Usage is what traffic takes from the network, in terms that the planner and the ledger share.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/units.h"

namespace banyan::planning {

// A resource has a capacity: it is one direction of a link, or a relay's throughput. Network
// numbers the resources.
using ResourceId = uint32_t;

// A resource with no limit has this capacity. It is finite, so arithmetic needs no special case.
inline constexpr Rate kUnlimited = Rate::BitsPerSecond(1e30);

// Traffic at rate r loads `resource` with r * `copies`.
struct Use {
  ResourceId resource = 0;
  double copies = 0;

  bool operator==(const Use&) const = default;
};

// The uses are in order of resource, with each at most once.
using Usage = std::vector<Use>;

// Makes a Usage of uses in any order, by adding up those of the same resource.
Usage Merge(std::vector<Use> uses);

// Makes a Usage of the copies on every resource, most of which may be 0.
Usage Sparse(std::span<const double> copies);

struct Headroom {
  Rate rate = kUnlimited;
  std::optional<ResourceId> bottleneck;  // There is no bottleneck if the traffic uses nothing.
};

// Returns the highest rate at which traffic fits in `capacity`, which is indexed by resource.
Headroom HeadroomFor(const Usage& usage, std::span<const Rate> capacity);

void AddLoad(const Usage& usage, Rate rate, std::span<Rate> load);

}  // namespace banyan::planning
