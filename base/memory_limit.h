// How much memory this process may use.
#pragma once

#include <cstdint>
#include <filesystem>

namespace banyan {

// Returns the least of the machine's memory and the limits of the process's control groups, of
// version 1 or 2. /proc and /sys are looked for under `root`.
uint64_t MemoryLimitBytes(const std::filesystem::path& root = "/");

}  // namespace banyan
