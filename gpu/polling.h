// NextPoll says when to poll the GPU again. A member polls from its own loop, which needs no thread
// of CUDA's and sees every error. The longer it has waited, the less often it polls.
#pragma once

#include <algorithm>

#include "absl/time/time.h"

namespace banyan::gpu {

inline absl::Time NextPoll(absl::Time waiting_since, absl::Time now) {
  return now +
         std::clamp((now - waiting_since) / 4, absl::Microseconds(10), absl::Microseconds(500));
}

}  // namespace banyan::gpu
