// `banyan worker sync`: publishes a safetensors file, or keeps a feed's newest version in a folder.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace banyan::cli {

struct SyncFlags {
  std::string publish;
  std::string subscribe;
  bool watch = false;
  bool json = false;
};

absl::Status RunSync(const SyncFlags& flags);

}  // namespace banyan::cli
