// Error feedback is what a sender and its receivers remember about one layer, so that what a lossy
// codec leaves out is sent later. State is kept by element, so chunks may be cut differently in
// every round. A chunk with a NaN or an infinity travels dense and changes nothing here. Several
// engines may send and apply different chunks of a layer at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "compress/encoder.h"
#include "compress/error_curve.h"
#include "compress/options.h"
#include "memory/zeroed_array.h"

namespace banyan::compress {

// An Outbound is one chunk that is to be sent.
struct Outbound {
  Message values;  // The values are dense. They may be given back as the message.
  size_t offset = 0;
  CodecChoice choice;
  uint32_t seed = 0;
  uint64_t round = 0;
  ErrorCurve* curve = nullptr;  // If set, the curve records the values that were compressed.
};

// Decides which of a layer's state each of its chunks goes through. ErrorFeedback follows it on the
// host, and GpuTensors on a GPU, so both write the same messages.
class FeedbackPolicy {
 public:
  enum class Path {
    kAsItIs,     // The chunk is exact, and the residual is known to be zero.
    kSkipZeros,  // The codec is lossless, so nothing is ever left out.
    kResidual,
    kEstimate,
    kSmoothedEstimate,
  };

  explicit FeedbackPolicy(size_t elements) : elements_(elements), cleared_(elements) {}

  // The sender calls Choose once for each chunk that it sends.
  Path Choose(Feedback feedback, const Outbound& chunk);
  // Notes that an exact chunk has left its part of the residual zero.
  void OnCleared(size_t elements);

 private:
  size_t elements_;
  std::unique_ptr<std::mutex> mutex_ = std::make_unique<std::mutex>();
  uint64_t round_ = 0;
  size_t cleared_;  // This many elements of the residual have been cleared in `round_`.
};

// An Estimate is a value that both ends keep, in the tensor's type, and move by the same messages:
// EF21's estimate upward, and the workers' common copy downward. A lossy message is added to it,
// and an exact one replaces it.
class Estimate {
 public:
  explicit Estimate(size_t elements) : elements_(elements) {}

  // Returns the compressed difference from the estimate, and applies it to the estimate.
  absl::StatusOr<Message> Send(const Outbound& chunk, Encoder& encoder);
  // Returns what Send would for kChanges, but without applying it.
  absl::StatusOr<Message> ChangesIn(const Outbound& chunk, Encoder& encoder);

  // Returns the chunk's new value, which is dense and valid until the next call. `message` must lie
  // within the layer, and must not be kZeroBlocks.
  absl::StatusOr<Message> Apply(size_t offset, const Message& message, Encoder& encoder);

 private:
  absl::StatusOr<std::byte*> At(size_t offset, kernels::ElementType type) {
    return values_.At(offset, elements_, kernels::ElementSize(type));
  }

  size_t elements_;
  memory::ZeroedArray values_;
};

// Momentum is a running mean of a layer's values, which smooths minibatch noise for EF21.
class Momentum {
 public:
  explicit Momentum(size_t elements) : elements_(elements) {}

  // Returns a dense message in `out`, which has room for the chunk.
  absl::StatusOr<Message> Smooth(size_t offset, const Message& values, std::byte* out);

 private:
  size_t elements_;
  memory::ZeroedArray mean_;
};

// ErrorFeedback is a sender's state for one layer that lies on the host.
class ErrorFeedback {
 public:
  explicit ErrorFeedback(size_t elements)
      : elements_(elements), policy_(elements), momentum_(elements), estimate_(elements) {}

  // With a residual, what was left out of each chunk is added to the next, so that over time the
  // receivers get the sum of all values. The message stays valid until the next call.
  absl::StatusOr<Message> Send(const Outbound& chunk, Encoder& encoder,
                               Feedback feedback = Feedback::kResidual);
  // Resets the estimate, after the receiver has started its own afresh.
  void ResetEstimate() { estimate_ = Estimate(elements_); }

 private:
  absl::StatusOr<Message> SendWithResidual(const Outbound& chunk, Encoder& encoder);

  size_t elements_;
  FeedbackPolicy policy_;
  memory::ZeroedArray residual_;
  Momentum momentum_;
  Estimate estimate_;
};

}  // namespace banyan::compress
