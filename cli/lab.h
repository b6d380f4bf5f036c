// `banyan lab` runs jobs and commands on an emulated network. Where `lab` is empty, a command acts
// on the lab that it is in.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/run.h"

namespace banyan::cli {

struct LabRunFlags {
  RunFlags job;
  bool bridged = false;
  bool hide_topology = false;
  bool shards_given = false;
  std::string worker_hosts;
  std::string shard_hosts;
};

struct LabLinkFlags {
  std::string a;
  std::string b;
  std::string rate;
  std::string delay;
  bool down = false;
  bool up = false;
};

struct LabTrafficFlags {
  std::string from;
  std::string to;
  std::string rate;
  double seconds = 0;  // With 0, the traffic goes on until it is stopped.
};

absl::Status RunLabJob(const LabRunFlags& flags, const std::vector<std::string>& command);
absl::Status RunLabShell(const LabRunFlags& flags, std::vector<std::string> command);
// The command replaces this process, so only an error returns.
absl::Status RunLabExec(std::optional<pid_t> lab, const std::string& node,
                        std::vector<std::string> command);
absl::Status RunLabLink(std::optional<pid_t> lab, const LabLinkFlags& flags);
absl::Status RunLabTraffic(std::optional<pid_t> lab, const LabTrafficFlags& flags);
absl::Status RunLabCounters(std::optional<pid_t> lab, bool json);

}  // namespace banyan::cli
