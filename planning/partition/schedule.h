// A schedule says when each stage of a pipeline computes and sends. Times are in seconds, since the
// search adds up millions of them.
//
// A stage does one thing at a time, and so does each direction of the hop between two stages. A
// micro-batch leaves as soon as it is computed, so transfers overlap with computing.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"

namespace banyan::partition {

enum class Schedule : uint8_t {
  kGPipe,     // A stage runs all forward passes, and then all backward ones.
  kOneFOneB,  // A stage that is n from the end starts n, and then alternates.
};

// A stage's costs are for one micro-batch, except `round_s` and `memory_bytes`.
struct StageCost {
  double forward_s = 0;
  double backward_s = 0;
  double send_s = 0;   // Sending to the next stage takes this long, and so does the way back.
  double round_s = 0;  // The round among its replicas follows its last backward pass.
  double memory_bytes = 0;
};

struct Task {
  enum Kind : uint8_t { kForward, kBackward, kRound, kSendOn, kSendBack };

  Kind kind = kForward;
  size_t stage = 0;  // A transfer belongs to the earlier of its two stages.
  uint32_t micro_batch = 0;
  double start_s = 0;
  double end_s = 0;
};

// 1F1B needs at least as many micro-batches as stages.
double StepTime(Schedule schedule, uint32_t micro_batches, std::span<const StageCost> stages);

// Returns a lower bound on StepTime, in a time that does not grow with the micro-batches.
double StepFloor(Schedule schedule, uint32_t micro_batches, std::span<const StageCost> stages);

// Calls `visit` with every task of the step that StepTime times.
void ForEachTask(Schedule schedule, uint32_t micro_batches, std::span<const StageCost> stages,
                 absl::FunctionRef<void(const Task&)> visit);

}  // namespace banyan::partition
