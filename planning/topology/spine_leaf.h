// SpineLeafFile writes the topology file of a fabric in which every leaf has a link to every spine.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "base/units.h"

namespace banyan::planning {

struct SpineLeaf {
  int64_t spines = 2;
  int64_t leaves = 4;
  int64_t hosts_per_leaf = 2;  // The hosts are gpu0, gpu1 and so on, padded to one width.
  int64_t spare_hosts = 1;     // The spares are ps0, ps1 and so on, dealt to the leaves in turn.
  Rate host_rate = Rate::Gbps(100);
  Rate spine_rate = Rate::Gbps(100);
  bool spine_relays = true;
  bool leaf_relays = true;
};

// Refuses a fabric that would be empty, or pass the limits on nodes and links.
absl::StatusOr<std::string> SpineLeafFile(const SpineLeaf& shape);

}  // namespace banyan::planning
