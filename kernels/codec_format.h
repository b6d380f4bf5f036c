// A Codec is a way to write a chunk. This file also has the rules that the processor's kernels and
// the GPU's share. docs/protocol.md has the layouts.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/element_type.h"
#include "kernels/quantize.h"

namespace banyan::kernels {

enum class Codec : uint8_t {
  kDense,  // All elements are sent, in the tensor's own type.

  // These codecs are exact.
  kZeroBlocks,  // Only the blocks that are not all zeros are sent.
  kChanges,     // Only the elements that differ from the workers' common copy are sent.

  // The rest are lossy, in order from the coarsest.
  kSparse,  // The largest elements are sent, as bfloat16.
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

// No value or scale in a lossy message is larger. That leaves float32 room for their sums.
inline constexpr float kMaxLossy = 0x1p110F;

constexpr float LargestSent(ElementType type) {
  return type == ElementType::kFloat16 ? 65504 : kMaxLossy;
}

// Returns half of the range, so that neither rounding nor a mean of rounded values leaves it.
constexpr float LargestEncoded(Codec codec, ElementType type) {
  return LargestSent(codec == Codec::kFloat16 ? ElementType::kFloat16 : type) / 2;
}

// The map of kZeroBlocks takes whole words, so that the values after it stay aligned.
constexpr size_t BlockMapBytes(size_t count) { return (BlocksIn(count) + 31) / 32 * 4; }

// The newest gradient has this weight in the running mean that EF21 may follow.
inline constexpr float kMomentumStep = 0.1F;

// In a histogram of a chunk's magnitudes, a bin is a float's exponent and two bits of its mantissa.
inline constexpr int kBinShift = 21;
inline constexpr uint32_t kBins = 1024;

constexpr uint32_t BinOf(float value) {
  return std::bit_cast<uint32_t>(value) >> kBinShift & (kBins - 1);
}

// The stride samples fewer than 2^15 elements, and is odd so as not to line up with rows of 2^n.
constexpr size_t HistogramStride(size_t count) { return count / 16384 | 1; }

}  // namespace banyan::kernels
