// These functions read what torchrun, ps-lite's and BytePS's scripts, Open MPI, MPICH and Slurm
// tell the processes that they start.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace banyan::worker {

// Returns the launcher's value for one of kSettings, or an empty string.
std::string FromLauncher(std::string_view setting);

// The identity is the same at all ranks and attempts of one launch, and different for other
// launches as far as the launcher's variables tell them apart. It is empty without a launcher.
std::string LaunchIdentity();
// Returns whether the identity is only the ranks' meeting place, which torchrun may choose anew.
bool MayChangeOnRestart(std::string_view launch);

// Fails where the variables show a launcher, and do not give both this process's rank and the
// number of ranks, or show ranks that nothing has started. Such a process must never take itself
// for a job of one.
absl::Status CheckLauncher();

}  // namespace banyan::worker
