// ImportTopology turns another tool's description of a network into a topology file.
// docs/topology.md has the formats. Errors are InvalidArgument.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/units.h"

namespace banyan::planning {

// The limit is high, because Kubernetes says much about each node.
inline constexpr uint64_t kMaxImportFileSize = 256 * kMiB;

struct ImportOptions {
  // Links with no rate in the source get `rate`, or `uplink_rate` if they join two switches.
  std::optional<Rate> rate;
  std::optional<Rate> uplink_rate;
  // These Kubernetes label keys name switches, from the hosts' own upward. None means a guess.
  std::vector<std::string> labels;
};

struct Imported {
  std::string file;
  std::vector<std::string> notes;  // The notes say what was read, assumed and left out.
};

absl::StatusOr<Imported> ImportTopology(std::string_view bytes, std::string_view file_name,
                                        const ImportOptions& options);

}  // namespace banyan::planning
