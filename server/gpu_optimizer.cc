#include "server/gpu_optimizer.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "kernels/copy.h"

namespace banyan::server {
namespace {

constexpr uint64_t kElementsAtOnce = 256 * kKiB;

}  // namespace

bool GpuOptimizer::IsHalf(uint32_t block) const {
  return store_.model().tensors[store_.blocks()[block].tensor].type !=
         kernels::ElementType::kFloat32;
}

std::byte* GpuOptimizer::OnGpu(uint32_t block, StateArray array) const {
  const size_t position = array == kValues ? 0 : array - kMaster;
  return states_[block].arrays.get() +
         position * kernels::RoundUpTo32(store_.blocks()[block].count * sizeof(float));
}

// The values go into the master.
absl::Status GpuOptimizer::Upload(uint32_t block, StateArray array) {
  BANYAN_ASSIGN_OR_RETURN(const std::span<std::byte> host, store_.ArrayToChange(block, array));
  const uint64_t count = store_.blocks()[block].count;
  const kernels::ElementType type = array == kValues
                                        ? store_.model().tensors[store_.blocks()[block].tensor].type
                                        : kernels::ElementType::kFloat32;
  for (uint64_t first = 0; first < count; first += kElementsAtOnce) {
    kernels::SumTask task{.out = OnGpu(block, array) + first * sizeof(float),
                          .count = static_cast<uint32_t>(std::min(kElementsAtOnce, count - first)),
                          .type = type};
    const std::span<std::byte> run =
        host.subspan(first * kernels::ElementSize(type), task.count * kernels::ElementSize(type));
    lane_->Enqueue(
        {run.size(), run.size(), 0, [this, run, task](const gpu::Lane::Room& room) mutable {
           kernels::CopyChunk(run.data(), room.pinned.data(), run.size(), kernels::Reuse::kLate);
           task.first = room.pinned.data();
           lane_->Add(task);
         }});
  }
  return absl::OkStatus();
}

absl::Status GpuOptimizer::Download(uint32_t block, StateArray array) {
  BANYAN_ASSIGN_OR_RETURN(const std::span<std::byte> host, store_.ArrayToChange(block, array));
  constexpr size_t kMax = kElementsAtOnce * sizeof(float);
  for (size_t offset = 0; offset < host.size(); offset += kMax) {
    const std::span<std::byte> run = host.subspan(offset, std::min(kMax, host.size() - offset));
    lane_->Enqueue({run.size(), run.size(), 0,
                    [this, from = OnGpu(block, array) + offset](const gpu::Lane::Room& room) {
                      lane_->Copy(from, room.pinned.data(), room.pinned.size());
                    },
                    [run](const gpu::Lane::Room& room) {
                      std::memcpy(run.data(), room.pinned.data(), run.size());
                      return absl::OkStatus();
                    }});
  }
  return absl::OkStatus();
}

absl::Status GpuOptimizer::Prepare(uint32_t block, int moments) {
  State& state = states_[block];
  if (state.arrays != nullptr) {
    return std::exchange(state.assigned, false) ? Upload(block, kValues) : absl::OkStatus();
  }
  absl::StatusOr<gpu::Memory> arrays = lane_->stream().Allocate(
      (1 + moments) * kernels::RoundUpTo32(store_.blocks()[block].count * sizeof(float)));
  if (!arrays.ok()) {
    return {arrays.status().code(),
            absl::StrCat("stepping tensor ",
                         Quoted(store_.model().tensors[store_.blocks()[block].tensor].name), ": ",
                         arrays.status().message(), "; spread the model with more --shards")};
  }
  state = {*std::move(arrays), moments};
  BANYAN_RETURN_IF_ERROR(Upload(block, store_.Has(block, kMaster) ? kMaster : kValues));
  for (const StateArray array : std::span(kStateArrays).subspan(kFirstMoment, moments)) {
    if (store_.Has(block, array)) BANYAN_RETURN_IF_ERROR(Upload(block, array));
  }
  return absl::OkStatus();
}

absl::Status GpuOptimizer::Step(const model::Chunk& chunk, uint64_t step,
                                const kernels::OptimizerSettings& settings,
                                memory::Payload gradient) {
  // SGD may be given a momentum later.
  const int moments = std::max(settings.moments(), store_.model().state_access ? 1 : 0);
  BANYAN_RETURN_IF_ERROR(Prepare(chunk.block, moments));
  states_[chunk.block].copied = false;
  const size_t offset = (chunk.offset - store_.blocks()[chunk.block].offset) * sizeof(float);
  const kernels::ElementType type = store_.model().tensors[chunk.tensor].type;
  kernels::StepTask task{
      .parameters = OnGpu(chunk.block, kMaster) + offset,
      .first_moment = settings.moments() >= 1 ? OnGpu(chunk.block, kFirstMoment) + offset : nullptr,
      .second_moment =
          settings.moments() >= 2 ? OnGpu(chunk.block, kSecondMoment) + offset : nullptr,
      .factors = kernels::StepFactors::Of(settings, store_.StepNumber(chunk.block, step)),
      .count = chunk.count,
      .type = type};

  // The kernel reads the gradient from pinned memory, and writes the value there, behind it.
  const size_t value_at = kernels::RoundUpTo32(gradient.size());
  auto start = [this, task, value_at,
                gradient = std::move(gradient)](const gpu::Lane::Room& room) mutable {
    kernels::CopyChunk(gradient.data(), room.pinned.data(), gradient.size(), kernels::Reuse::kLate);
    gradient = {};
    task.gradient = room.pinned.data();
    task.value = room.pinned.data() + value_at;
    lane_->Add(task);
  };
  auto finish = [this, value_at, chunk](const gpu::Lane::Room& room) -> absl::Status {
    BANYAN_ASSIGN_OR_RETURN(const memory::Payload value, store_.ValueToChange(chunk));
    kernels::CopyChunk(room.pinned.data() + value_at, value.data(), value.size(),
                       kernels::Reuse::kSoon);
    return absl::OkStatus();
  };
  lane_->Enqueue({value_at, value_at + chunk.count * kernels::ElementSize(type), 0,
                  std::move(start), std::move(finish)});
  return absl::OkStatus();
}

absl::Status GpuOptimizer::CopyToStore() {
  for (uint32_t block = 0; block < states_.size(); ++block) {
    State& state = states_[block];
    if (state.arrays == nullptr || std::exchange(state.copied, true)) continue;
    // After an assignment the store's master is the newer one.
    if (IsHalf(block) && !state.assigned) BANYAN_RETURN_IF_ERROR(Download(block, kMaster));
    for (const StateArray array : std::span(kStateArrays).subspan(kFirstMoment, state.moments)) {
      BANYAN_RETURN_IF_ERROR(Download(block, array));
    }
  }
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

}  // namespace banyan::server
