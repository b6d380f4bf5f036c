// A hostlist names many nodes in Slurm's syntax: "gpu[00-07,12],ps0", "rack[0-1]-gpu[0-3]".
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace banyan::planning {

// A topology has at most this many nodes, and so a hostlist at most this many names.
inline constexpr size_t kMaxNodes = 250'000;
inline constexpr size_t kMaxNameLength = 253;

// Returns the names, in order. They are counted before any is made, so a huge list fails at once.
absl::StatusOr<std::vector<std::string>> ExpandHostlist(std::string_view hostlist);

// Returns a short hostlist that expands to `names`, in the same order.
std::string CompressHostlist(const std::vector<std::string>& names);

// Compares names in the order in which they compress best: gpu9 before gpu10.
bool InHostlistOrder(std::string_view a, std::string_view b);

// Returns a hostlist of the names in that order.
std::string SortedHostlist(std::vector<std::string> names);

}  // namespace banyan::planning
