#include "worker/protocol/gpu_tensors.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"

namespace banyan::worker {

absl::StatusOr<std::vector<GpuTensors>> GpuTensors::Create(
    const model::Model& model, std::span<gpu::Device* const> places,
    std::span<memory::BufferPool* const> pools) {
  std::vector<GpuTensors> all(pools.size());
  if (std::ranges::none_of(places, std::identity())) return all;
  const auto shared = std::make_shared<Shared>();
  for (const model::TensorSpec& spec : model.tensors) {
    shared->tensors.emplace_back(spec.name, spec.type, spec.elements(),
                                 compress::FeedbackPolicy(spec.elements()));
  }
  for (size_t engine = 0; engine < pools.size(); ++engine) {
    GpuTensors& own = all[engine];
    own.shared_ = shared;
    own.staging_of_.resize(places.size());
    for (size_t index = 0; index < places.size(); ++index) {
      if (places[index] == nullptr) continue;
      std::unique_ptr<gpu::Staging>& staging = own.stagings_[places[index]->ordinal()];
      if (staging == nullptr) {
        auto created = gpu::Staging::Create(*places[index], *pools[engine]);
        if (!created.ok())
          return WithContext(created.status(), "tensor " + Quoted(model.tensors[index].name));
        staging = *std::move(created);
      }
      own.staging_of_[index] = staging.get();
    }
  }
  return all;
}

absl::StatusOr<std::byte*> GpuTensors::Locate(const model::Chunk& chunk, Array& array,
                                              kernels::ElementType type) {
  const Tensor& tensor = shared_->tensors[chunk.tensor];
  gpu::Staging& staging = StagingOf(chunk.tensor);
  const std::lock_guard lock(shared_->mutex);
  if (array.memory == nullptr) {
    absl::StatusOr<gpu::Memory> taken =
        staging.Allocate(tensor.elements * kernels::ElementSize(type));
    if (!taken.ok())
      return WithContext(taken.status(), "compressing tensor " + Quoted(tensor.name));
    array = {*std::move(taken), {&staging}};
  } else if (std::ranges::count(array.users, &staging) == 0) {
    BANYAN_RETURN_IF_ERROR(staging.WaitFor(*array.users.front()));
    array.users.push_back(&staging);
  }
  return array.memory.get() + chunk.offset * kernels::ElementSize(type);
}

absl::StatusOr<std::byte*> GpuTensors::Common(const model::Chunk& chunk) {
  Tensor& tensor = shared_->tensors[chunk.tensor];
  return Locate(chunk, tensor.common, tensor.type);
}

absl::StatusOr<GpuTensors::Encoding> GpuTensors::WithFeedback(const model::Chunk& chunk,
                                                              const compress::Outbound& outbound,
                                                              compress::Feedback feedback) {
  Tensor& tensor = shared_->tensors[chunk.tensor];
  const bool exact = !outbound.choice.Shrinks(tensor.type);
  gpu::Staging::Encoding encoding{{.count = chunk.count,
                                   .kept = static_cast<uint32_t>(outbound.choice.Kept(chunk.count)),
                                   .seed = outbound.seed,
                                   .type = tensor.type,
                                   .codec = exact ? kernels::Codec::kDense : outbound.choice.codec},
                                  outbound.curve};
  kernels::EncodeTask& task = encoding.task;
  switch (tensor.policy.Choose(feedback, outbound)) {
    case compress::FeedbackPolicy::Path::kAsItIs:
      return std::nullopt;
    case compress::FeedbackPolicy::Path::kSkipZeros:
      task.codec = kernels::Codec::kZeroBlocks;
      break;
    case compress::FeedbackPolicy::Path::kResidual: {
      BANYAN_ASSIGN_OR_RETURN(task.residual,
                              Locate(chunk, tensor.residual, kernels::ElementType::kFloat32));
      if (exact) encoding.policy = &tensor.policy;
      break;
    }
    case compress::FeedbackPolicy::Path::kSmoothedEstimate: {
      BANYAN_ASSIGN_OR_RETURN(task.momentum,
                              Locate(chunk, tensor.momentum, kernels::ElementType::kFloat32));
      [[fallthrough]];
    }
    case compress::FeedbackPolicy::Path::kEstimate: {
      BANYAN_ASSIGN_OR_RETURN(task.estimate, Locate(chunk, tensor.estimate, tensor.type));
    }
  }
  return encoding;
}

absl::StatusOr<GpuTensors::Encoding> GpuTensors::AsChanges(const model::Chunk& chunk) {
  BANYAN_ASSIGN_OR_RETURN(std::byte * common, Common(chunk));
  return gpu::Staging::Encoding{{.estimate = common,
                                 .count = chunk.count,
                                 .type = shared_->tensors[chunk.tensor].type,
                                 .codec = kernels::Codec::kChanges}};
}

void GpuTensors::StartAfresh() {
  if (shared_ == nullptr) return;
  for (Tensor& tensor : shared_->tensors) tensor.estimate = tensor.common = {};
}

absl::Status GpuTensors::Finish(absl::Time now) {
  for (const auto& [ordinal, staging] : stagings_) BANYAN_RETURN_IF_ERROR(staging->Finish(now));
  return absl::OkStatus();
}

absl::StatusOr<absl::Time> GpuTensors::Start(absl::Time now) {
  absl::Time wake = absl::InfiniteFuture();
  for (const auto& [ordinal, staging] : stagings_) {
    BANYAN_ASSIGN_OR_RETURN(const absl::Time own, staging->Start(now));
    wake = std::min(wake, own);
  }
  return wake;
}

void GpuTensors::TakeUploaded(absl::FunctionRef<void(net::Frame)> send) {
  for (const auto& [ordinal, staging] : stagings_) {
    while (!staging->uploaded().empty()) send(staging->uploaded().Pop());
  }
}

bool GpuTensors::uploading() const {
  return std::ranges::any_of(stagings_, [](const auto& each) { return each.second->uploading(); });
}

bool GpuTensors::downloading() const {
  return std::ranges::any_of(stagings_,
                             [](const auto& each) { return each.second->downloading(); });
}

}  // namespace banyan::worker
