// `banyan doctor` checks this host as a member would find it, and says how to mend each fault.
#pragma once

#include "absl/status/status.h"

namespace banyan::cli {

// Fails if a check finds a fault. Takes a member's settings from the environment.
absl::Status RunDoctor(bool json);

}  // namespace banyan::cli
