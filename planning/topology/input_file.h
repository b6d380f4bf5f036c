// The functions here read a user's file, however it was saved. Errors are InvalidArgument.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/units.h"

namespace banyan::planning {

inline constexpr uint64_t kMaxInputFileSize = 32 * kMiB;

// Returns the whole file, which may be a pipe. An error starts with the path.
absl::StatusOr<std::string> ReadInputFile(const std::string& path,
                                          uint64_t max_bytes = kMaxInputFileSize);

// Converts UTF-8 or UTF-16 to UTF-8, with no byte-order mark and with "\n" for every line end.
absl::StatusOr<std::string> DecodeText(std::string_view bytes, std::string_view file_name);

// Returns the error "file:line: cause".
absl::Status ErrorAt(std::string_view file_name, size_t line, std::string_view cause);
size_t LineAt(std::string_view text, size_t offset);

// Returns the one of `keys` that is the fewest edits from `key`, if that is at most `max_edits`.
std::optional<std::string_view> NearestKey(std::string_view key,
                                           std::span<const std::string_view> keys,
                                           size_t max_edits);

// Returns the one of `keys` that `key` is, in any letter case. An error suggests the nearest, and
// says that `what`, such as "a link", has these keys.
absl::StatusOr<std::string_view> MatchKey(std::string_view key,
                                          std::span<const std::string_view> keys,
                                          std::string_view what);

}  // namespace banyan::planning
