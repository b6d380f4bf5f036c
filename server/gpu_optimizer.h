// Steps a shard's blocks on a GPU, which keeps their float32 masters and the optimizer's state. The
// host keeps only the values that are sent. It runs on the shard's thread.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "gpu/lane.h"
#include "model/chunk_schedule.h"
#include "model/layout.h"
#include "model/model.h"

namespace banyan {

class GpuOptimizer {
 public:
  using Then = absl::AnyInvocable<absl::Status()>;

  // The model and the blocks outlive it.
  GpuOptimizer(const Model& model, std::span<const Block> blocks, std::unique_ptr<gpu::Lane> lane)
      : model_(model), blocks_(blocks), states_(blocks.size()), lane_(std::move(lane)) {}

  // The block's value on the host has been replaced, so its next step starts from there.
  void OnAssigned(const Chunk& chunk) { states_[chunk.block].assigned = true; }

  // As BlockStore::Step. `then` runs, from Advance, once `value` is the new one.
  absl::Status Step(const Chunk& chunk, uint64_t round, const OptimizerSettings& settings,
                    Payload gradient, const Payload& value, Then then);
  void AfterSteps(Then then);

  // Returns when to call again.
  absl::StatusOr<absl::Time> Advance(absl::Time now);

 private:
  struct State {
    gpu::Memory arrays;  // The master, and then each moment.
    uint64_t steps = 0;
    uint64_t stepped_in = UINT64_MAX;
    bool assigned = false;
    bool reloads = false;  // In the round `stepped_in`.
  };

  const Model& model_;
  const std::span<const Block> blocks_;
  std::vector<State> states_;
  const std::unique_ptr<gpu::Lane> lane_;
};

}  // namespace banyan
