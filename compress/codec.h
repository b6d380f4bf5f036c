// The ways in which a chunk may be written. docs/protocol.md has their layouts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/element_type.h"
#include "kernels/quantize.h"

namespace banyan {

enum class Codec : uint8_t {
  kDense,  // The elements, in the tensor's own type.

  // Exact:
  kZeroBlocks,  // Only the blocks that are not all zeros.
  kChanges,     // Only the elements that differ from the workers' common copy.

  // Lossy, from the coarsest:
  kSparse,  // The largest elements, as bfloat16.
  kSign,
  kInt4,
  kInt8,
  kFloat16,
  kBFloat16,
};

inline constexpr uint8_t kCodecs = 9;

constexpr bool IsLossy(Codec codec) { return codec >= Codec::kSparse; }

constexpr std::optional<CodeWidth> CodeWidthOf(Codec codec) {
  if (codec == Codec::kSign) return CodeWidth::kSign;
  if (codec == Codec::kInt4) return CodeWidth::kFour;
  if (codec == Codec::kInt8) return CodeWidth::kEight;
  return std::nullopt;
}

constexpr ElementType HalfTypeOf(Codec codec) {
  return codec == Codec::kFloat16 ? ElementType::kFloat16 : ElementType::kBFloat16;
}

// What a sender is asked to do with a chunk. Where that would not shrink it, it goes dense.
struct CodecChoice {
  Codec codec = Codec::kDense;
  float density = 1;  // For kSparse: the part of the elements to keep.

  // Exact for all but kSparse, which takes the indices to be spread at random. Exact codecs count
  // as dense.
  double BytesPerElement(double dense_bytes) const;
  bool valid() const {
    return static_cast<uint8_t>(codec) < kCodecs && density > 0 && density <= 1;
  }
  bool operator==(const CodecChoice&) const = default;
};

}  // namespace banyan
