#include "worker/protocol/gpu_tensors.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"

namespace banyan::worker {

absl::StatusOr<std::vector<GpuTensors>> GpuTensors::Create(
    const model::Model& model, const compress::Compression& compression,
    std::span<gpu::Device* const> places, std::span<memory::BufferPool* const> pools) {
  std::vector<GpuTensors> all(pools.size());
  if (std::ranges::none_of(places, std::identity())) return all;
  const auto shared = std::make_shared<Shared>();
  for (size_t index = 0; index < places.size(); ++index) {
    const model::TensorSpec& spec = model.tensors[index];
    Tensor& tensor =
        shared->tensors.emplace_back(spec.name, spec.type, spec.elements(),
                                     compress::FeedbackPolicy(spec.elements()), places[index]);
    // A tensor with no value is mostly only all-reduced, and then needs no common copy.
    if (tensor.device != nullptr && compression.Covers(spec) && spec.has_initial_value)
      BANYAN_RETURN_IF_ERROR(TakeCommon(tensor));
  }
  for (size_t engine = 0; engine < pools.size(); ++engine) {
    all[engine].engine_ = engine;
    all[engine].shared_ = shared;
    all[engine].staging_of_.resize(places.size());
  }
  const auto prepare = [&](gpu::Device& device) -> absl::Status {
    std::optional<uint32_t> spare_pages;
    if (compression.enabled()) {
      BANYAN_ASSIGN_OR_RETURN(spare_pages,
                              TakeFeedback(model, compression, device, pools.size(), *shared));
    }
    for (size_t engine = 0; engine < pools.size(); ++engine) {
      BANYAN_ASSIGN_OR_RETURN(all[engine].stagings_[device.ordinal()],
                              gpu::Staging::Create(device, *pools[engine], spare_pages));
    }
    return absl::OkStatus();
  };
  for (size_t index = 0; index < places.size(); ++index) {
    if (places[index] == nullptr) continue;
    if (!all.front().stagings_.contains(places[index]->ordinal())) {
      BANYAN_RETURN_IF_ERROR(
          WithContext(prepare(*places[index]), "tensor " + Quoted(model.tensors[index].name)));
    }
    for (GpuTensors& own : all)
      own.staging_of_[index] = own.stagings_[places[index]->ordinal()].get();
  }
  return all;
}

absl::StatusOr<uint32_t> GpuTensors::TakeFeedback(const model::Model& model,
                                                  const compress::Compression& compression,
                                                  gpu::Device& device, size_t engines,
                                                  Shared& shared) {
  if (!compression.adaptive && compression.fixed.up.codec == kernels::Codec::kZeroBlocks &&
      compression.feedback == compress::Feedback::kResidual)
    return 0;
  const auto has_feedback = [&](size_t index) {
    return shared.tensors[index].device == &device && compression.Covers(model.tensors[index]);
  };
  uint64_t pages = 0;
  for (size_t index = 0; index < shared.tensors.size(); ++index)
    pages += has_feedback(index) ? shared.tensors[index].elements / kernels::kTile : 0;
  const auto spare_pages = static_cast<uint32_t>(
      std::min<uint64_t>(pages, gpu::Lane::kBatchBytes / sizeof(float) / kernels::kTile));

  // `take` gives arrays to the tensors whose elements have `of_bytes`, or with 0 to all.
  const auto take = [&](std::deque<gpu::PagedArrays>& kind, const gpu::PagedArrays* Tensor::* array,
                        size_t of_bytes) -> absl::Status {
    std::vector<uint64_t> elements(shared.tensors.size());
    for (size_t index = 0; index < elements.size(); ++index) {
      const Tensor& tensor = shared.tensors[index];
      if (has_feedback(index) && (of_bytes == 0 || kernels::ElementSize(tensor.type) == of_bytes))
        elements[index] = tensor.elements;
    }
    if (std::ranges::none_of(elements, std::identity())) return absl::OkStatus();
    BANYAN_ASSIGN_OR_RETURN(
        kind.emplace_back(),
        gpu::PagedArrays::Create(device, of_bytes != 0 ? of_bytes : sizeof(float), elements,
                                 engines, spare_pages));
    for (size_t index = 0; index < elements.size(); ++index) {
      if (elements[index] > 0) shared.tensors[index].*array = &kind.back();
    }
    return absl::OkStatus();
  };
  absl::Status status;
  if (compression.feedback == compress::Feedback::kResidual) {
    status = take(shared.residuals_and_momenta, &Tensor::state, 0);
  } else {
    for (const size_t bytes : {2, 4}) status.Update(take(shared.estimates, &Tensor::state, bytes));
  }
  if (compression.feedback == compress::Feedback::kEf21Momentum)
    status.Update(take(shared.residuals_and_momenta, &Tensor::momentum, 0));
  BANYAN_RETURN_IF_ERROR(
      WithContext(status, "compression's feedback for all of its GPU's tensors"));
  return spare_pages;
}

absl::Status GpuTensors::TakeCommon(Tensor& tensor) {
  absl::StatusOr<gpu::Memory> taken =
      tensor.device->AllocateZeroed(tensor.elements * kernels::ElementSize(tensor.type));
  if (!taken.ok()) return WithContext(taken.status(), "compressing tensor " + Quoted(tensor.name));
  tensor.common = *std::move(taken);
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> GpuTensors::Common(const model::Chunk& chunk) {
  Tensor& tensor = shared_->tensors[chunk.tensor];
  const std::lock_guard lock(shared_->mutex);
  if (tensor.common == nullptr) BANYAN_RETURN_IF_ERROR(TakeCommon(tensor));
  return tensor.common.get() + chunk.offset * kernels::ElementSize(tensor.type);
}

GpuTensors::Encoding GpuTensors::WithFeedback(const model::Chunk& chunk,
                                              const compress::Outbound& outbound,
                                              compress::Feedback feedback) {
  Tensor& tensor = shared_->tensors[chunk.tensor];
  const bool exact = !outbound.choice.Shrinks(tensor.type);
  gpu::Staging::Encoding encoding{{.offset = chunk.offset,
                                   .count = chunk.count,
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
    case compress::FeedbackPolicy::Path::kResidual:
      task.residual = tensor.state->Of(chunk.tensor, engine_);
      if (exact) encoding.policy = &tensor.policy;
      break;
    case compress::FeedbackPolicy::Path::kSmoothedEstimate:
      task.momentum = tensor.momentum->Of(chunk.tensor, engine_);
      [[fallthrough]];
    case compress::FeedbackPolicy::Path::kEstimate:
      task.estimate = tensor.state->Of(chunk.tensor, engine_);
  }
  return encoding;
}

absl::StatusOr<GpuTensors::Encoding> GpuTensors::AsChanges(const model::Chunk& chunk) {
  BANYAN_ASSIGN_OR_RETURN(std::byte * common, Common(chunk));
  return gpu::Staging::Encoding{{.common = common,
                                 .count = chunk.count,
                                 .type = shared_->tensors[chunk.tensor].type,
                                 .codec = kernels::Codec::kChanges}};
}

void GpuTensors::StartAfresh() {
  if (shared_ == nullptr) return;
  for (const gpu::PagedArrays& estimates : shared_->estimates) cleared_.Update(estimates.Clear());
  for (const Tensor& tensor : shared_->tensors) {
    if (tensor.common == nullptr) continue;
    cleared_.Update(tensor.device->Clear(tensor.common.get(),
                                         tensor.elements * kernels::ElementSize(tensor.type)));
  }
}

absl::Status GpuTensors::Finish(absl::Time now) {
  BANYAN_RETURN_IF_ERROR(cleared_);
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
