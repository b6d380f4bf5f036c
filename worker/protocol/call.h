// A Call is one thing that a worker's caller asks of a round.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "base/completion.h"
#include "base/ids.h"
#include "memory/gpu_memory.h"
#include "worker/protocol/row_batch.h"

namespace banyan::worker {

// The job has gone on or back without this worker, which must declare again.
inline constexpr std::string_view kRewoundMark = "banyan.rewound";
inline absl::Status Rewound(std::string_view why) {
  absl::Status status = absl::AbortedError(why);
  status.SetPayload(kRewoundMark, {});
  return status;
}
inline bool IsRewound(const absl::Status& status) {
  return status.GetPayload(kRewoundMark).has_value();
}

// A table has refused new rows. The job goes on.
inline constexpr std::string_view kFullMark = "banyan.full";
inline absl::Status TableFull(std::string_view why) {
  absl::Status status = absl::ResourceExhaustedError(why);
  status.SetPayload(kFullMark, {});
  return status;
}
inline bool IsTableFull(const absl::Status& status) {
  return status.GetPayload(kFullMark).has_value();
}

enum class CallKind : uint8_t {
  kPush,
  kPull,
  kStore,
  kAllReduce,
  kBroadcastFromHere,
  kBroadcastToHere,
  kMerge,       // LocalSgdBaselines turns a merge into a push and a pull.
  kListen,      // The library itself listens for whatever result others' calls bring.
  kPushRows,    // The call's `tensor` is a table.
  kPushShared,  // Pushes a gradient that every worker has alike.
  kStepHeld,    // Steps the tensor with the mean that the shards hold, and receives its value.
};

constexpr bool Uploads(CallKind kind) {
  return kind != CallKind::kPull && kind != CallKind::kBroadcastToHere && kind != CallKind::kListen;
}

constexpr bool Downloads(CallKind kind) {
  return kind != CallKind::kPush && kind != CallKind::kStore && kind != CallKind::kPushRows &&
         kind != CallKind::kPushShared;
}

// Every Call has passed a CallChecker.
struct Call {
  CallKind kind = CallKind::kPush;
  uint32_t tensor = 0;
  void* data = nullptr;
  Completion done;
  const memory::GpuMemory* gpu = nullptr;  // This is set where `data` is on a GPU.
  Rank root = 0;                           // Only a broadcast has a root.
  std::shared_ptr<const RowBatch> rows;
};

}  // namespace banyan::worker
