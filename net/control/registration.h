// What a worker may register with. The worker checks before it connects, and the scheduler again.
#pragma once

#include "absl/status/status.h"
#include "proto/control.pb.h"

namespace banyan {

absl::Status ValidateWorker(const proto::Registration& registration);

}  // namespace banyan
