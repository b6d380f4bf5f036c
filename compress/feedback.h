// What a sender and its receivers remember about one layer, so that what a lossy codec leaves out
// is sent later. State is kept by element, so chunks may be cut differently in every round. A chunk
// with a NaN or an infinity travels dense and changes nothing here.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "compress/encoder.h"
#include "compress/error_curve.h"
#include "model/zeroed_array.h"

namespace banyan {

// One chunk that is to be sent.
struct Outbound {
  Message values;  // Dense. It may be given back as the message.
  size_t offset = 0;
  CodecChoice choice;
  uint32_t seed = 0;
  uint64_t round = 0;
  ErrorCurve* curve = nullptr;  // Where set, gets what was compressed.
};

// Whether a layer's residual is known to be zero, in which case exact chunks can pass it by.
class Debt {
 public:
  explicit Debt(size_t elements) : elements_(elements), cleared_(elements) {}

  // Comes before each chunk, and says whether that must go through the residual.
  bool Touches(uint64_t round, bool exact);
  // An exact chunk has left its part of the residual zero.
  void OnCleared(size_t elements) { cleared_ += elements; }

 private:
  size_t elements_;
  uint64_t round_ = 0;
  size_t cleared_;  // In this round.
};

// Adds what was left out of each chunk to the next. Over time, receivers get the sum of all values.
class Residual {
 public:
  explicit Residual(size_t elements) : elements_(elements), debt_(elements) {}

  absl::StatusOr<Message> Send(const Outbound& chunk, Encoder& encoder);

 private:
  size_t elements_;
  Debt debt_;
  ZeroedArray residual_;
};

// A value that both ends keep, in the tensor's type, and move by the same messages: EF21's estimate
// upward, and the workers' common copy downward. A lossy message is added to it, and an exact one
// replaces it.
class Estimate {
 public:
  explicit Estimate(size_t elements) : elements_(elements) {}

  // The compressed difference from the estimate, which it has been applied to.
  absl::StatusOr<Message> Send(const Outbound& chunk, Encoder& encoder);
  // What Send gives for kChanges, but without applying it.
  absl::StatusOr<Message> ChangesIn(const Outbound& chunk, Encoder& encoder);

  // The chunk's new value, dense, until the next call. The message lies within the layer, and is
  // not kZeroBlocks.
  absl::StatusOr<Message> Apply(size_t offset, const Message& message, Encoder& encoder);

 private:
  absl::StatusOr<std::byte*> At(size_t offset, ElementType type) {
    return values_.At(offset, elements_, ElementSize(type));
  }

  size_t elements_;
  ZeroedArray values_;
};

// A running mean of a layer's values, which takes the noise of minibatches out of what EF21
// follows.
class Momentum {
 public:
  explicit Momentum(size_t elements) : elements_(elements) {}

  // Dense, in `out`, which has room for the chunk.
  absl::StatusOr<Message> Smooth(size_t offset, const Message& values, std::byte* out);

 private:
  size_t elements_;
  ZeroedArray mean_;
};

}  // namespace banyan
