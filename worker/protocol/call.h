// What a worker's caller asks of a round.
#pragma once

#include <cstdint>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "base/ids.h"
#include "net/wire/gpu_memory.h"

namespace banyan {

// Runs exactly once, on the worker's thread, when the library has let go of the caller's memory.
using Completion = absl::AnyInvocable<void(const absl::Status&)>;

// The job has gone on or back without this worker, which must declare again.
inline absl::Status Rewound(std::string_view why) { return absl::OutOfRangeError(why); }
inline bool IsRewound(const absl::Status& status) { return absl::IsOutOfRange(status); }

enum class CallKind : uint8_t {
  kPush,
  kPull,
  kStore,
  kAllReduce,
  kBroadcastFromHere,
  kBroadcastToHere,
};

constexpr bool Uploads(CallKind kind) {
  return kind != CallKind::kPull && kind != CallKind::kBroadcastToHere;
}

constexpr bool Downloads(CallKind kind) {
  return kind != CallKind::kPush && kind != CallKind::kStore;
}

// It has passed a CallChecker.
struct Call {
  CallKind kind = CallKind::kPush;
  uint32_t tensor = 0;
  void* data = nullptr;
  Completion done;
  const GpuMemory* gpu = nullptr;  // Where `data` is on one.
  Rank root = 0;                   // Of a broadcast.
};

}  // namespace banyan
