// A Completion is how a member tells its caller that a request has ended.
#pragma once

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

namespace banyan {

// It runs exactly once, on the worker's thread, when the library has released the caller's memory.
using Completion = absl::AnyInvocable<void(const absl::Status&)>;

}  // namespace banyan
