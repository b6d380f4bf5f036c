// A GpuOptimizer steps a shard's blocks on a GPU, which keeps their float32 masters and the
// optimizer's state. The host keeps the values that are sent, and gets the rest only for a
// checkpoint or a standby. The optimizer runs on the shard's thread.
#pragma once

#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "gpu/lane.h"
#include "server/state/block_store.h"

namespace banyan::server {

class GpuOptimizer {
 public:
  using Then = absl::AnyInvocable<absl::Status()>;

  // The store must outlive the optimizer.
  GpuOptimizer(BlockStore& store, std::unique_ptr<gpu::Lane> lane)
      : store_(store), states_(store.blocks().size()), lane_(std::move(lane)) {}

  // The block's value on the host has been replaced, so its next step starts from there.
  void OnAssigned(const model::Chunk& chunk) { states_[chunk.block].assigned = true; }

  // Does what BlockStore::Step does. AfterSteps tells when the value is the new one.
  absl::Status Step(const model::Chunk& chunk, uint64_t step,
                    const kernels::OptimizerSettings& settings, memory::Payload gradient);
  // Brings the store's masters and moments up to date, for the next AfterSteps.
  absl::Status CopyToStore();
  void AfterSteps(Then then);
  // The store has the block's whole state and is about to change it, so the next step starts from
  // there. Call this in a `Then` that follows CopyToStore.
  void Forget(uint32_t block) { states_[block] = {}; }

  bool idle() const { return lane_->idle(); }
  // Returns when to call again.
  absl::StatusOr<absl::Time> Advance(absl::Time now);

 private:
  struct State {
    gpu::Memory arrays;  // The master comes first, and then each moment.
    int moments = 0;
    bool assigned = false;
    bool copied = false;  // The block has had no step since the last CopyToStore.
  };

  bool IsHalf(uint32_t block) const;
  std::byte* OnGpu(uint32_t block, StateArray array) const;
  absl::Status Prepare(uint32_t block, int moments);
  absl::Status Upload(uint32_t block, StateArray array);
  absl::Status Download(uint32_t block, StateArray array);

  BlockStore& store_;
  std::vector<State> states_;
  const std::unique_ptr<gpu::Lane> lane_;
};

}  // namespace banyan::server
