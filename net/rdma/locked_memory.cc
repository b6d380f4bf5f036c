#include "net/rdma/locked_memory.h"

#include <linux/capability.h>
#include <sys/resource.h>

#include <fstream>
#include <ios>
#include <string>

#include "absl/strings/str_cat.h"

namespace banyan::net {
namespace {

uint64_t StatusField(std::string_view name, std::ios_base& (*base)(std::ios_base&)) {
  std::ifstream status("/proc/self/status");
  uint64_t value = 0;
  for (std::string word; status >> word;) {
    if (word == name && status >> base >> value) break;
  }
  return value;
}

// The capability counts only in the first user namespace, which maps every id.
bool IsExempt() {
  uint64_t inside = 0;
  uint64_t outside = 0;
  uint64_t ids = 0;
  std::ifstream("/proc/self/uid_map") >> inside >> outside >> ids;
  return ids == UINT32_MAX && (StatusField("CapEff:", std::hex) >> CAP_IPC_LOCK & 1) != 0;
}

}  // namespace

std::optional<uint64_t> LockedMemoryLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY || IsExempt()) {
    return std::nullopt;
  }
  return limit.rlim_cur;
}

uint64_t PinnedBytes() { return StatusField("VmPin:", std::dec) * kKiB; }

absl::Status CheckLockedMemory(uint64_t needed_bytes) {
  const uint64_t limit = LockedMemoryLimit().value_or(UINT64_MAX);
  if (needed_bytes <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "locked memory is limited to ", FormatSize(limit), ", and RDMA needs at least ",
      FormatSize(needed_bytes),
      "; set `ulimit -l unlimited` (systemd: LimitMEMLOCK=infinity; Docker: --ulimit memlock=-1; "
      "Kubernetes: the capability IPC_LOCK)"));
}

}  // namespace banyan::net
