#include "compress/feedback.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "kernels/search.h"
#include "kernels/sum.h"

namespace banyan::compress {
namespace {

// Values that are merely huge are kept out too, so that no sum of them overflows.
bool MayEnterState(const Message& dense) {
  return kernels::LargestMagnitude(dense.type(), dense.bytes().data(), dense.count()) <=
         kernels::kMaxLossy;
}

}  // namespace

FeedbackPolicy::Path FeedbackPolicy::Choose(Feedback feedback, const Outbound& chunk) {
  if (feedback == Feedback::kEf21) return Path::kEstimate;
  if (feedback == Feedback::kEf21Momentum) return Path::kSmoothedEstimate;
  if (chunk.choice.codec == kernels::Codec::kZeroBlocks) return Path::kSkipZeros;
  const bool exact = !chunk.choice.Shrinks(chunk.values.type());
  const std::lock_guard lock(*mutex_);
  if (exact && cleared_ >= elements_) return Path::kAsItIs;
  if (std::exchange(round_, chunk.round) != chunk.round || !exact) cleared_ = 0;
  return Path::kResidual;
}

void FeedbackPolicy::OnCleared(size_t elements) {
  const std::lock_guard lock(*mutex_);
  cleared_ += elements;
}

absl::StatusOr<Message> ErrorFeedback::Send(const Outbound& chunk, Encoder& encoder,
                                            Feedback feedback) {
  switch (policy_.Choose(feedback, chunk)) {
    case FeedbackPolicy::Path::kAsItIs:
      return chunk.values;
    case FeedbackPolicy::Path::kSkipZeros:
      return encoder.SkipZeros(chunk.values);
    case FeedbackPolicy::Path::kResidual:
      return SendWithResidual(chunk, encoder);
    case FeedbackPolicy::Path::kEstimate:
      return estimate_.Send(chunk, encoder);
    case FeedbackPolicy::Path::kSmoothedEstimate:
      break;
  }
  Outbound smoothed = chunk;
  BANYAN_ASSIGN_OR_RETURN(smoothed.values,
                          momentum_.Smooth(chunk.offset, chunk.values,
                                           encoder.DenseScratch(chunk.values.dense_bytes())));
  return estimate_.Send(smoothed, encoder);
}

absl::StatusOr<Message> ErrorFeedback::SendWithResidual(const Outbound& chunk, Encoder& encoder) {
  const Message& values = chunk.values;
  const bool exact = !chunk.choice.Shrinks(values.type());
  if (!MayEnterState(values)) return values;
  BANYAN_ASSIGN_OR_RETURN(float* const start, residual_.At<float>(chunk.offset, elements_));
  const std::span<float> owed(start, values.count());
  values.AddTo(1, start);
  if (chunk.curve != nullptr) chunk.curve->Add(owed);
  if (const std::optional<Message> lossy =
          exact ? std::nullopt : encoder.Lossy(chunk.choice, values.type(), owed, chunk.seed)) {
    lossy->AddTo(-1, start);
    return *lossy;
  }
  const Message dense = encoder.Dense(values.type(), owed);
  // What has piled up beyond the type's range stays owed.
  if (kernels::LargestMagnitude(kernels::ElementType::kFloat32, start, owed.size()) >
      kernels::LargestSent(values.type())) {
    dense.AddTo(-1, start);
    return dense;
  }
  std::ranges::fill(owed, 0);
  if (exact) policy_.OnCleared(owed.size());
  return dense;
}

absl::StatusOr<Message> Estimate::ChangesIn(const Outbound& chunk, Encoder& encoder) {
  if (!MayEnterState(chunk.values)) return chunk.values;
  BANYAN_ASSIGN_OR_RETURN(const std::byte* kept, At(chunk.offset, chunk.values.type()));
  return encoder.Changes(chunk.values, kept);
}

absl::StatusOr<Message> Estimate::Send(const Outbound& chunk, Encoder& encoder) {
  Message message = chunk.values;
  const kernels::ElementType type = message.type();
  if (chunk.choice.codec == kernels::Codec::kChanges) {
    BANYAN_ASSIGN_OR_RETURN(message, ChangesIn(chunk, encoder));
  } else if (chunk.choice.Shrinks(type) && MayEnterState(message)) {
    BANYAN_ASSIGN_OR_RETURN(const std::byte* kept, At(chunk.offset, type));
    const std::span<float> difference = encoder.Scratch(message.count());
    kernels::Widen(type, {kept, -1}, difference.data(), difference.size());
    message.AddTo(1, difference.data());
    if (chunk.curve != nullptr) chunk.curve->Add(difference);
    message = encoder.Lossy(chunk.choice, type, difference, chunk.seed).value_or(message);
  }
  BANYAN_RETURN_IF_ERROR(Apply(chunk.offset, message, encoder).status());
  return message;
}

absl::StatusOr<Message> Estimate::Apply(size_t offset, const Message& message, Encoder& encoder) {
  if (message.codec() == kernels::Codec::kDense && !MayEnterState(message)) return message;
  const kernels::ElementType type = message.type();
  BANYAN_ASSIGN_OR_RETURN(std::byte* const kept, At(offset, type));
  if (!kernels::IsLossy(message.codec())) {
    message.CopyTo(kept);
  } else if (type == kernels::ElementType::kFloat32) {
    message.AddTo(1, reinterpret_cast<float*>(kept));
  } else {
    const std::span<float> sum = encoder.Scratch(message.count());
    kernels::Widen(type, {kept, 1}, sum.data(), sum.size());
    message.AddTo(1, sum.data());
    NarrowFinite(sum, type, kept);
  }
  return message.codec() == kernels::Codec::kDense ? message
                                                   : Message::Dense(type, kept, message.count());
}

absl::StatusOr<Message> Momentum::Smooth(size_t offset, const Message& values, std::byte* out) {
  if (!MayEnterState(values)) return values;
  BANYAN_ASSIGN_OR_RETURN(float* const mean, mean_.At<float>(offset, elements_));
  kernels::Widen(kernels::ElementType::kFloat32, {mean, 1 - kernels::kMomentumStep}, mean,
                 values.count());
  values.AddTo(kernels::kMomentumStep, mean);
  kernels::Narrow(mean, values.type(), out, values.count());
  return Message::Dense(values.type(), out, values.count());
}

}  // namespace banyan::compress
