// Slurm's hostlist syntax: "gpu[00-07,12],ps0", "rack[0-1]-gpu[0-3]".
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace banyan::planning {

// The most nodes in a topology, and so the most names in a hostlist.
inline constexpr size_t kMaxNodes = 250'000;
inline constexpr size_t kMaxNameLength = 253;

// The names, in order. They are counted before any is made, so a huge list is refused at once.
absl::StatusOr<std::vector<std::string>> ExpandHostlist(std::string_view hostlist);

// A short hostlist that expands to `names`, in the same order.
std::string CompressHostlist(const std::vector<std::string>& names);

// The order in which names compress best: gpu9 before gpu10.
bool InHostlistOrder(std::string_view a, std::string_view b);

}  // namespace banyan::planning
