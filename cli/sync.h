// `banyan worker sync` publishes a safetensors file or a model's folder, or keeps a feed's newest
// version in a folder.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace banyan::cli {

struct SyncFlags {
  std::string publish;
  std::string subscribe;
  std::string select_by;
  bool watch = false;
  bool json = false;
};

absl::Status RunSync(const SyncFlags& flags);

}  // namespace banyan::cli
