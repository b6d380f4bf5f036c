#include "server/gpu_optimizer.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "kernels/copy.h"

namespace banyan {

absl::Status GpuOptimizer::Step(const Chunk& chunk, uint64_t round,
                                const OptimizerSettings& settings, Payload gradient,
                                const Payload& value, Then then) {
  const Block& block = blocks_[chunk.block];
  const TensorSpec& tensor = model_.tensors[chunk.tensor];
  State& state = states_[chunk.block];
  const size_t array_bytes = RoundUpTo16(block.count * sizeof(float));
  if (state.arrays == nullptr) {
    absl::StatusOr<gpu::Memory> arrays =
        lane_->stream().Allocate((1 + settings.moments()) * array_bytes);
    if (!arrays.ok()) {
      return {arrays.status().code(),
              absl::StrCat("stepping tensor ", Quoted(tensor.name), ": ", arrays.status().message(),
                           "; spread the model with more --shards")};
    }
    state.arrays = *std::move(arrays);
  }
  if (std::exchange(state.stepped_in, round) != round) {
    ++state.steps;
    state.reloads = std::exchange(state.assigned, false);
  }

  std::byte* master = state.arrays.get() + (chunk.offset - block.offset) * sizeof(float);
  StepTask task{.parameters = master,
                .first_moment = settings.moments() >= 1 ? master + array_bytes : nullptr,
                .second_moment = settings.moments() >= 2 ? master + 2 * array_bytes : nullptr,
                .factors = StepFactors::Of(settings, state.steps),
                .count = chunk.count,
                .type = tensor.type};
  // The kernel reads the gradient from pinned memory, and writes the value there, behind it.
  const size_t value_at = RoundUpTo16(gradient.size());
  auto start = [this, task, value_at, value, reloads = state.reloads,
                gradient = std::move(gradient)](const gpu::Lane::Room& room) mutable {
    CopyChunk(gradient.data(), room.pinned.data(), gradient.size(), Reuse::kLate);
    gradient = {};
    task.gradient = room.pinned.data();
    task.value = room.pinned.data() + value_at;
    if (reloads) {
      CopyChunk(value.data(), task.value, value.size(), Reuse::kLate);
      lane_->Add(SumTask{
          .first = task.value, .out = task.parameters, .count = task.count, .type = task.type});
    }
    lane_->Add(task);
  };
  auto finish = [value_at, value, then = std::move(then)](const gpu::Lane::Room& room) mutable {
    CopyChunk(room.pinned.data() + value_at, value.data(), value.size(), Reuse::kSoon);
    return then();
  };
  lane_->Enqueue({value_at, value_at + value.size(), 0, std::move(start), std::move(finish)});
  return absl::OkStatus();
}

void GpuOptimizer::AfterSteps(Then then) {
  lane_->Enqueue({.finish = [then = std::move(then)](const gpu::Lane::Room& /*room*/) mutable {
    return then();
  }});
}

absl::StatusOr<absl::Time> GpuOptimizer::Advance(absl::Time now) {
  BANYAN_RETURN_IF_ERROR(lane_->Finish(now));
  return lane_->Start(now);
}

}  // namespace banyan
