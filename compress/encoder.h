// An Encoder writes messages, in buffers that it reuses. A message stays valid until the next one
// is asked for. Each engine has one encoder. No message is ever longer than its dense form.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "compress/message.h"
#include "compress/top_k.h"

namespace banyan::compress {

class Encoder {
 public:
  struct Part {
    Message message;
    float weight;
  };

  // Returns room for a chunk's values, which is valid until the next Scratch, Merge or Decode.
  std::span<float> Scratch(size_t count);

  // Returns room for a dense chunk, which is valid until the next DenseScratch.
  std::byte* DenseScratch(size_t bytes);

  // Returns nullopt if the choice would not shrink the chunk, or a value is out of the codec's
  // range.
  std::optional<Message> Lossy(const CodecChoice& choice, kernels::ElementType type,
                               std::span<const float> values, uint32_t seed);
  // The values must be finite, and are clamped to LargestSent.
  Message Dense(kernels::ElementType type, std::span<const float> values);

  // The next two return `dense` itself if their message would not be shorter.
  Message SkipZeros(const Message& dense);
  Message Changes(const Message& dense, const std::byte* before);

  // Returns the weighted sum of messages of one size, none of them kChanges. Sparse ones merge by
  // union, and quantised ones are encoded again without bias. If any is exact, so is the sum.
  Message Merge(std::span<const Part> parts, uint32_t seed);

  // Writes any message but kChanges in the tensor's type.
  void Decode(const Message& message, std::byte* values);

 private:
  // Starts a message with its count, and returns where a body of up to `most` bytes goes.
  std::byte* Begin(size_t count, size_t most);
  std::optional<Message> End(kernels::Codec codec, kernels::ElementType type, size_t count,
                             const std::byte* end) const;
  std::optional<Message> Sparse(kernels::ElementType type, std::span<const float> values, size_t k);

  std::vector<float> floats_;
  std::vector<float> gathered_;
  std::vector<uint32_t> indices_;
  std::vector<std::byte> bytes_;
  std::vector<std::byte> dense_;
  TopK top_k_;
};

// Clamps to LargestSent first, so that a codec's rounding cannot make a finite value infinite.
void NarrowFinite(std::span<const float> values, kernels::ElementType type, std::byte* out);

}  // namespace banyan::compress
