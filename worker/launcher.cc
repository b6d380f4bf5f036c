#include "worker/launcher.h"

#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace banyan {
namespace {

std::string FirstOf(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* value = std::getenv(variable);
    // torchrun without --rdzv-id calls its run "none".
    if (value != nullptr && *value != '\0' && std::string_view(value) != "none") return value;
  }
  return "";
}

using Place = std::pair<std::string, std::string>;  // The rank, and the number of workers.

// BytePS counts hosts as workers, and starts a process for each GPU.
Place DmlcPlace() {
  Place place = {FirstOf({"DMLC_WORKER_ID", "DMLC_RANK", "DMLC_TASK_ID"}),
                 FirstOf({"DMLC_NUM_WORKER"})};
  uint32_t host = 0;
  uint32_t hosts = 0;
  uint32_t local = 0;
  uint32_t each = 0;
  if (!absl::SimpleAtoi(place.first, &host) || !absl::SimpleAtoi(place.second, &hosts) ||
      !absl::SimpleAtoi(FirstOf({"BYTEPS_LOCAL_RANK"}), &local) ||
      !absl::SimpleAtoi(FirstOf({"BYTEPS_LOCAL_SIZE"}), &each)) {
    return place;
  }
  return {absl::StrCat(uint64_t{host} * each + local), absl::StrCat(uint64_t{hosts} * each)};
}

// The innermost launcher comes first, since each may run under the next.
Place FindPlace() {
  for (const Place& place :
       {Place{FirstOf({"RANK"}), FirstOf({"WORLD_SIZE"})}, DmlcPlace(),
        Place{FirstOf({"OMPI_COMM_WORLD_RANK"}), FirstOf({"OMPI_COMM_WORLD_SIZE"})},
        Place{FirstOf({"SLURM_PROCID"}), FirstOf({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"})}}) {
    if (!place.first.empty() && !place.second.empty()) return place;
  }
  return {};
}

std::string DmlcScheduler() {
  const std::string host = FirstOf({"DMLC_PS_ROOT_URI"});
  const std::string port = FirstOf({"DMLC_PS_ROOT_PORT"});
  if (host.empty() || port.empty()) return "";
  return host.find(':') == std::string::npos ? absl::StrCat(host, ":", port)
                                             : absl::StrCat("[", host, "]:", port);
}

}  // namespace

std::string FromLauncher(std::string_view setting) {
  if (setting == "rank") return FindPlace().first;
  if (setting == "workers") return FindPlace().second;
  if (setting == "shards") return FirstOf({"DMLC_NUM_SERVER"});
  if (setting == "scheduler") return DmlcScheduler();
  if (setting == "attempt") return FirstOf({"TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"});
  // Slurm comes first, because a shard beside a torchrun sees its variable and not torchrun's.
  if (setting == "job") return FirstOf({"SLURM_JOB_ID", "TORCHELASTIC_RUN_ID"});
  return "";
}

}  // namespace banyan
