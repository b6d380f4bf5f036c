#include "base/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace banyan {

uint64_t MemoryLimitBytes(const std::filesystem::path& root) {
  uint64_t least = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const bool unified = fields[1].empty();
    if (!unified && !absl::StrContains(fields[1], "memory")) continue;
    // Every ancestor's limit counts. A container may see its own group as the top one.
    std::filesystem::path group = root / (unified ? "sys/fs/cgroup" : "sys/fs/cgroup/memory");
    for (const std::string_view step : absl::StrSplit(fields[2], '/')) {
      group /= step;
      if (uint64_t limit = 0;
          std::ifstream(group / (unified ? "memory.max" : "memory.limit_in_bytes")) >> limit)
        least = std::min(least, limit);
    }
  }
  return least;
}

}  // namespace banyan
