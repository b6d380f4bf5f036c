#include "worker/protocol/gpu_tensors.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"

namespace banyan::worker {

absl::StatusOr<GpuTensors> GpuTensors::Create(const model::Model& model,
                                              std::span<gpu::Device* const> places,
                                              memory::BufferPool& pool) {
  GpuTensors all;
  if (std::ranges::none_of(places, std::identity())) return all;
  for (size_t index = 0; index < places.size(); ++index) {
    const model::TensorSpec& spec = model.tensors[index];
    Tensor& tensor = all.tensors_.emplace_back(spec.name, spec.type, spec.elements(), nullptr,
                                               compress::FeedbackPolicy(spec.elements()));
    if (places[index] == nullptr) continue;
    std::unique_ptr<gpu::Staging>& staging = all.stagings_[places[index]->ordinal()];
    if (staging == nullptr) {
      auto created = gpu::Staging::Create(*places[index], pool);
      if (!created.ok()) return WithContext(created.status(), "tensor " + Quoted(spec.name));
      staging = *std::move(created);
    }
    tensor.staging = staging.get();
  }
  return all;
}

absl::StatusOr<std::byte*> GpuTensors::Locate(const model::Chunk& chunk, gpu::Memory& array,
                                              kernels::ElementType type) {
  const Tensor& tensor = tensors_[chunk.tensor];
  if (array == nullptr) {
    absl::StatusOr<gpu::Memory> taken =
        tensor.staging->Allocate(tensor.elements * kernels::ElementSize(type));
    if (!taken.ok())
      return WithContext(taken.status(), "compressing tensor " + Quoted(tensor.name));
    array = *std::move(taken);
  }
  return array.get() + chunk.offset * kernels::ElementSize(type);
}

absl::StatusOr<std::byte*> GpuTensors::Common(const model::Chunk& chunk) {
  Tensor& tensor = tensors_[chunk.tensor];
  return Locate(chunk, tensor.common, tensor.type);
}

absl::StatusOr<GpuTensors::Encoding> GpuTensors::WithFeedback(const model::Chunk& chunk,
                                                              const compress::Outbound& outbound,
                                                              compress::Feedback feedback) {
  Tensor& tensor = tensors_[chunk.tensor];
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
                                 .type = tensors_[chunk.tensor].type,
                                 .codec = kernels::Codec::kChanges}};
}

void GpuTensors::StartAfresh() {
  for (Tensor& tensor : tensors_) tensor.estimate = tensor.common = nullptr;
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
