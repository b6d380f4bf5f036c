// The built-in workloads use only the public API. ToAbsl brings its errors back to absl::Status,
// where OutOfRange stands for kRewound.
#pragma once

#include "absl/status/status.h"
#include "banyan/worker.h"

namespace banyan::cli {

inline absl::Status ToAbsl(const Status& status) {
  if (status.ok()) return absl::OkStatus();
  if (status.code() == Status::Code::kRewound) return absl::OutOfRangeError(status.message());
  return status.code() == Status::Code::kInvalidArgument
             ? absl::InvalidArgumentError(status.message())
             : absl::AbortedError(status.message());
}

inline absl::Status Await(const Handle& handle) { return ToAbsl(handle.Wait()); }

}  // namespace banyan::cli
