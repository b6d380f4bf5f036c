// The commands here send an operator's requests to a running scheduler.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace banyan::cli {

struct OperatorFlags {
  std::string scheduler = "127.0.0.1:7400";
  double timeout_seconds = 5;
};

absl::Status RunStatus(const OperatorFlags& flags, bool json);
absl::Status RunSetLink(const OperatorFlags& flags, const std::string& a, const std::string& b,
                        const std::string& state);
struct ReshardFlags {
  std::string job = "default";
  uint32_t shards = 0;
  std::string drain;
};

absl::Status RunReshard(const OperatorFlags& flags, const ReshardFlags& wish);
// Prints what the scheduler knows of the network, as a topology file.
absl::Status RunDiscover(const OperatorFlags& flags);
absl::Status RunReload(const OperatorFlags& flags);

}  // namespace banyan::cli
