// What torchrun, ps-lite's and BytePS's scripts, Open MPI and Slurm tell the processes they start.
#pragma once

#include <string>
#include <string_view>

namespace banyan {

// The launcher's value for one of kSettings, or empty.
std::string FromLauncher(std::string_view setting);

}  // namespace banyan
