// Turns another tool's description of a network into a topology file. docs/topology.md has the
// formats. Errors are InvalidArgument.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/units.h"

namespace banyan::planning {

// Kubernetes says much about each node.
inline constexpr uint64_t kMaxImportFileSize = 256 * kMiB;

struct ImportOptions {
  // These rates are for links whose rate the source does not give, and the second for those between
  // switches.
  std::optional<Rate> rate;
  std::optional<Rate> uplink_rate;
  // The keys of Kubernetes labels, from the hosts' own switches upward. Empty: they are guessed.
  std::vector<std::string> labels;
};

struct Imported {
  std::string file;
  std::vector<std::string> notes;  // What was read, assumed and left out.
};

absl::StatusOr<Imported> ImportTopology(std::string_view bytes, std::string_view file_name,
                                        const ImportOptions& options);

}  // namespace banyan::planning
