#include "worker/launcher.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::worker {
namespace {

std::string FirstOf(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* value = std::getenv(variable);
    // torchrun without --rdzv-id calls its run "none".
    if (value != nullptr && *value != '\0' && std::string_view(value) != "none") return value;
  }
  return "";
}

// A Place is what one launcher says. Either the rank or the number of workers may be missing.
struct Place {
  std::string_view variables;  // Error messages name these variables.
  std::string rank;
  std::string workers;
  bool seen = !rank.empty() || !workers.empty();
  bool unstarted = false;  // The other ranks have been allotted, but nothing has started them.

  bool whole() const { return !rank.empty() && !workers.empty(); }
  bool Contradicts(const Place& other) const {
    return (!rank.empty() && rank != other.rank) || (!workers.empty() && workers != other.workers);
  }
};

// BytePS counts hosts as workers, and starts a process for each GPU.
Place DmlcPlace() {
  Place place{"DMLC_WORKER_ID and DMLC_NUM_WORKER",
              FirstOf({"DMLC_WORKER_ID", "DMLC_RANK", "DMLC_TASK_ID"}),
              FirstOf({"DMLC_NUM_WORKER"})};
  uint32_t host = 0;
  uint32_t hosts = 0;
  uint32_t local = 0;
  uint32_t each = 0;
  if (!absl::SimpleAtoi(place.rank, &host) || !absl::SimpleAtoi(place.workers, &hosts) ||
      !absl::SimpleAtoi(FirstOf({"BYTEPS_LOCAL_RANK"}), &local) ||
      !absl::SimpleAtoi(FirstOf({"BYTEPS_LOCAL_SIZE"}), &each)) {
    return place;
  }
  return {place.variables, absl::StrCat(uint64_t{host} * each + local),
          absl::StrCat(uint64_t{hosts} * each)};
}

Place SlurmPlace() {
  Place place{"SLURM_PROCID and SLURM_NTASKS", FirstOf({"SLURM_PROCID"}),
              FirstOf({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"})};
  // The shell of an allocation for one task has only some of the variables, and is rightly alone.
  const bool shell = !FirstOf({"SLURM_JOB_ID"}).empty() && FirstOf({"SLURM_STEP_ID"}).empty();
  place.seen &= !shell || place.Contradicts({"", "0", "1"});
  place.unstarted = shell && place.rank == "0" && place.workers != "1";
  return place;
}

// A lone process may be given the first device with LOCAL_RANK=0.
Place LocalPlace() {
  const std::string rank = FirstOf({"LOCAL_RANK"});
  return {.variables = "RANK and WORLD_SIZE, beside LOCAL_RANK,",
          .seen = !rank.empty() && rank != "0" && rank != "-1"};
}

// The innermost launcher comes first, since each may run under the next. One that says only half
// may be a script that copies from the next, so the two must then agree.
absl::StatusOr<Place> FindPlace() {
  const std::array places = {
      Place{"RANK and WORLD_SIZE", FirstOf({"RANK"}), FirstOf({"WORLD_SIZE"})},
      LocalPlace(),
      DmlcPlace(),
      Place{"OMPI_COMM_WORLD_RANK and OMPI_COMM_WORLD_SIZE", FirstOf({"OMPI_COMM_WORLD_RANK"}),
            FirstOf({"OMPI_COMM_WORLD_SIZE"})},
      Place{"MV2_COMM_WORLD_RANK and MV2_COMM_WORLD_SIZE", FirstOf({"MV2_COMM_WORLD_RANK"}),
            FirstOf({"MV2_COMM_WORLD_SIZE"})},
      Place{"PMI_RANK and PMI_SIZE", FirstOf({"PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID"}),
            FirstOf({"PMI_SIZE"})},
      SlurmPlace()};
  const auto* const whole = std::ranges::find_if(places, &Place::whole);
  for (const Place& half : std::span(places.begin(), whole)) {
    if (!half.seen || (whole != places.end() && !half.Contradicts(*whole))) continue;
    return Invalid("a launcher's variables are incomplete: ", half.variables,
                   " must both be set. Set the one that is missing, or BANYAN_RANK and "
                   "BANYAN_WORKERS, or unset the other to run alone");
  }
  return whole == places.end() ? Place() : *whole;
}

std::string DmlcScheduler() {
  const std::string host = FirstOf({"DMLC_PS_ROOT_URI"});
  const std::string port = FirstOf({"DMLC_PS_ROOT_PORT"});
  if (host.empty() || port.empty()) return "";
  return host.find(':') == std::string::npos ? absl::StrCat(host, ":", port)
                                             : absl::StrCat("[", host, "]:", port);
}

// Steps of one allocation are different launches, unless several together make up the job's
// `tasks`.
std::string SlurmLaunch(const std::string& tasks) {
  std::string launch = FirstOf({"SLURM_JOB_ID"});
  // Open MPI's step holds its daemons, and the ranks beside mpirun are outside it.
  if (launch.empty() || !FirstOf({"OMPI_COMM_WORLD_RANK"}).empty()) return launch;
  uint32_t in_job = 0;
  uint32_t in_step = 0;
  // An elastic torchrun may go on with fewer agents than the step began with.
  if (absl::SimpleAtoi(tasks, &in_job) &&
      absl::SimpleAtoi(FirstOf({"SLURM_STEP_NUM_TASKS"}), &in_step) && in_step >= in_job)
    absl::StrAppend(&launch, ".", FirstOf({"SLURM_STEP_ID"}));
  return launch;
}

constexpr std::string_view kMeetsAt = "at ";

}  // namespace

bool MayChangeOnRestart(std::string_view launch) { return launch.starts_with(kMeetsAt); }

std::string LaunchIdentity() {
  const bool torchrun = std::getenv("TORCHELASTIC_RUN_ID") != nullptr;
  // Under torchrun, Slurm's tasks are its agents.
  std::string named =
      SlurmLaunch(torchrun ? FirstOf({"GROUP_WORLD_SIZE"}) : FromLauncher("workers"));
  if (named.empty()) {
    named = torchrun ? FirstOf({"TORCHELASTIC_RUN_ID"})
                     : FirstOf({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"});
  }
  if (!named.empty() || !torchrun) return named;
  // Each of torchrun's agents makes a folder of its own, with one in it for each attempt.
  const std::string errors = FirstOf({"TORCHELASTIC_ERROR_FILE"});
  const size_t attempt = errors.rfind("/attempt_");
  if (attempt != std::string::npos && FirstOf({"GROUP_WORLD_SIZE"}) == "1")
    return errors.substr(0, attempt);
  // The other hosts then know the first by another name.
  const std::string master = FirstOf({"MASTER_ADDR"});
  if (master == "localhost" || master.starts_with("127.")) return "";
  return absl::StrCat(kMeetsAt, master, ":", FirstOf({"MASTER_PORT"}));
}

absl::Status CheckLauncher() {
  BANYAN_ASSIGN_OR_RETURN(const Place place, FindPlace());
  if (!place.unstarted) return absl::OkStatus();
  return Invalid("SLURM_NTASKS is ", Printable(place.workers),
                 ", but this is the batch script's own process, and no others have been started. "
                 "Start it with srun, or with `srun -n 1` to run alone");
}

std::string FromLauncher(std::string_view setting) {
  if (setting == "rank") return CheckLauncher().ok() ? FindPlace()->rank : "";
  if (setting == "workers") return FindPlace().value_or(Place()).workers;
  if (setting == "shards") return FirstOf({"DMLC_NUM_SERVER"});
  if (setting == "scheduler") return DmlcScheduler();
  if (setting == "attempt") return FirstOf({"TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"});
  // Slurm comes first, because a shard beside a torchrun sees its variable and not torchrun's.
  if (setting == "job") return FirstOf({"SLURM_JOB_ID", "TORCHELASTIC_RUN_ID"});
  return "";
}

}  // namespace banyan::worker
