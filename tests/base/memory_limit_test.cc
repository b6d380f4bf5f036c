#include "base/memory_limit.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>

namespace banyan {
namespace {

uint64_t LimitWith(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = std::filesystem::path(std::getenv("TEST_TMPDIR")) / "root";
  std::filesystem::remove_all(root);
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  return MemoryLimitBytes(root);
}

TEST_CASE("The memory limit is the least of a control group's and its ancestors'") {
  CHECK(LimitWith({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/memory.max", "5000"}}) == 5000);
  CHECK(LimitWith({{"proc/self/cgroup", "0::/slurm/job:7/step"},
                   {"sys/fs/cgroup/slurm/memory.max", "9000"},
                   {"sys/fs/cgroup/slurm/job:7/memory.max", "7000"},
                   {"sys/fs/cgroup/slurm/job:7/step/memory.max", "max"}}) == 7000);
  CHECK(LimitWith({{"proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a"},
                   {"sys/fs/cgroup/memory/memory.limit_in_bytes", "3000"}}) == 3000);
  CHECK(LimitWith({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/memory.max", "max"}}) ==
        LimitWith({}));
}

}  // namespace
}  // namespace banyan
