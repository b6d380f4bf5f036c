// LoadTopology reads the topology file that docs/topology.md describes. Whatever it does not
// understand is an error: InvalidArgument, as "file:line: cause".
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "planning/topology/topology.h"

namespace banyan::planning {

absl::StatusOr<Topology> LoadTopology(const std::string& path);
absl::StatusOr<Topology> ParseTopology(std::string_view text, std::string_view file_name);

}  // namespace banyan::planning
