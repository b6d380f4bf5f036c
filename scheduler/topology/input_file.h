// Reads a file that a user named.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/units.h"

namespace banyan {

inline constexpr uint64_t kMaxInputFileSize = 32 * kMiB;

// The whole file, which may be a pipe. An error is InvalidArgument, and starts with the path.
absl::StatusOr<std::string> ReadInputFile(const std::string& path);

}  // namespace banyan
