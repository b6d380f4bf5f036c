// A Message is one chunk in one codec, with its decoders. It is a view, and is well formed by
// construction: it comes from Parse or from an Encoder. So no decoder can fail when it has updated
// only half of its caller's state.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "compress/codec.h"

namespace banyan::compress {

class Message {
 public:
  // Refuses bytes that are cut short, are too long, or point outside the chunk, and lossy ones that
  // hold a NaN or an infinity. `bytes` has the alignment of a float32.
  static absl::StatusOr<Message> Parse(kernels::Codec codec, kernels::ElementType type,
                                       std::span<const std::byte> bytes);
  static Message Dense(kernels::ElementType type, const void* values, size_t count) {
    return {kernels::Codec::kDense,
            type,
            count,
            {static_cast<const std::byte*>(values), count * kernels::ElementSize(type)}};
  }

  kernels::Codec codec() const { return codec_; }
  kernels::ElementType type() const { return type_; }  // Returns the tensor's type.
  size_t count() const { return count_; }
  size_t dense_bytes() const { return count_ * kernels::ElementSize(type_); }
  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view view() const {
    return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()};
  }

  // Computes sum += weight * the values. The codec must not be kChanges.
  void AddTo(float weight, float* sum) const;
  // Writes the values, or for kChanges the changed ones, in the tensor's type. The codec is exact.
  void CopyTo(std::byte* values) const;

 private:
  friend class Encoder;

  Message(kernels::Codec codec, kernels::ElementType type, size_t count,
          std::span<const std::byte> bytes)
      : codec_(codec), type_(type), count_(count), bytes_(bytes) {}

  // Returns the bytes that follow the count.
  std::span<const std::byte> body() const { return bytes_.subspan(sizeof(uint32_t)); }
  kernels::ElementType ListedType() const {
    return codec_ == kernels::Codec::kSparse ? kernels::ElementType::kBFloat16 : type_;
  }
  bool IsWellFormed() const;
  // These two return false where the body is not well formed.
  template <typename Visit>
  bool ForEachListed(const Visit& visit) const;
  template <typename Visit>
  bool ForEachBlock(const Visit& visit) const;

  kernels::Codec codec_;
  kernels::ElementType type_;
  size_t count_;
  std::span<const std::byte> bytes_;
};

}  // namespace banyan::compress
