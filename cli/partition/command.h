// The options are `banyan partition`'s flags. Bad usage and bad input files are InvalidArgument.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace banyan::cli {

struct PartitionOptions {
  std::string profile;
  std::string topology;
  std::string hosts;
  int64_t batch = 0;
  int64_t replicas = 1;
  std::string schedule = "gpipe";
  int64_t ranks_per_host = 1;
  // Each entry is VALUE for all hosts, or HOSTLIST=VALUE, which overrides that.
  std::vector<std::string> host_memory;
  std::vector<std::string> host_speed;
  double parameter_copies = 4;
  std::string svg;
  bool json = false;
};

absl::Status RunPartition(const PartitionOptions& options, std::ostream& out);

}  // namespace banyan::cli
