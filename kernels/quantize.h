// Quantize writes block-scaled codes for a float32 array: one bfloat16 scale for each block, and
// then each block's codes; a short last block is padded with zeros. A scale times a code is exact
// in float32, so every instruction set decodes to the same bits.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace banyan::kernels {

inline constexpr size_t kBlockElements = 64;

constexpr size_t BlocksIn(size_t count) { return (count + kBlockElements - 1) / kBlockElements; }

// A CodeWidth is the number of bits in one element's code.
enum class CodeWidth : uint8_t {
  kSign = 1,  // A sign decodes to plus or minus the block's mean magnitude.
  kFour = 4,
  kEight = 8,
};

constexpr size_t QuantizedBytes(CodeWidth width, size_t count) {
  return BlocksIn(count) * (sizeof(uint16_t) + kBlockElements * static_cast<size_t>(width) / 8);
}

// Returns the code that stands for zero. Codes run from 0 to twice that.
constexpr uint32_t ZeroCode(CodeWidth width) { return (1U << (static_cast<int>(width) - 1)) - 1; }

constexpr float FromScale(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds up, so that no value lies past the last code. A scale whose reciprocal could overflow
// becomes 0, and its block is coded as zeros.
constexpr uint16_t ToScale(float scale) {
  return scale < 0x1p-120F ? 0 : (std::bit_cast<uint32_t>(scale) + 0xffff) >> 16;
}

// The hash that draws an element's rounding noise uses these multipliers.
inline constexpr uint32_t kNoiseStep = 0x9e3779b1U;
inline constexpr uint32_t kNoiseMix = 0x85ebca6bU;

// The values must be finite. Four and eight bits round up or down at random, without bias; the
// noise depends only on the seed and the element's index.
void Quantize(CodeWidth width, const float* values, size_t count, uint32_t seed, std::byte* out);

// Computes sum += weight * the decoded values.
void AddQuantized(CodeWidth width, const std::byte* codes, size_t count, float weight, float* sum);

}  // namespace banyan::kernels
