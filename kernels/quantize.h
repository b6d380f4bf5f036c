// Block-scaled codes for float32 arrays. An array becomes one bfloat16 scale for each block, and
// then each block's codes; a short last block is padded with zeros. A scale times a code is exact
// in float32, so every instruction set decodes to the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace banyan {

inline constexpr size_t kBlockElements = 64;

constexpr size_t BlocksIn(size_t count) { return (count + kBlockElements - 1) / kBlockElements; }

// The bits of one element's code.
enum class CodeWidth : uint8_t {
  kSign = 1,  // Times the block's mean magnitude.
  kFour = 4,
  kEight = 8,
};

constexpr size_t QuantizedBytes(CodeWidth width, size_t count) {
  return BlocksIn(count) * (sizeof(uint16_t) + kBlockElements * static_cast<size_t>(width) / 8);
}

// The values are finite. Four and eight bits round up or down at random, without bias; the dice
// depend only on the seed and the element's index.
void Quantize(CodeWidth width, const float* values, size_t count, uint32_t seed, std::byte* out);

// sum += weight * the decoded values.
void AddQuantized(CodeWidth width, const std::byte* codes, size_t count, float weight, float* sum);

}  // namespace banyan
