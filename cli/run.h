// `banyan run` runs a whole job on this machine, with each daemon in a process of its own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace banyan::cli {

struct RunFlags {
  uint32_t workers = 0;
  uint32_t shards = 1;
  std::string topology;
  bool summary = false;
};

absl::Status RunJob(const RunFlags& flags, const std::vector<std::string>& command);

}  // namespace banyan::cli
