// In the `banyan checkpoint` commands, `path` is one checkpoint, or a job's folder of them.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace banyan::cli {

// Reads every byte, and prints a line for each checkpoint.
absl::Status RunCheckpointCheck(const std::string& path);
// Exports the newest checkpoint that is not damaged.
absl::Status RunCheckpointExport(const std::string& path, const std::string& file);

}  // namespace banyan::cli
