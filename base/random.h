// RandomBits is SplitMix64. Unlike the standard library's distributions it gives the same numbers
// in every build, and any position can be computed directly.
#pragma once

#include <cstdint>

namespace banyan {

constexpr uint64_t RandomBits(uint64_t seed, uint64_t position) {
  uint64_t bits = seed + (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// Returns a number that is uniform in [-1, 1], from the low 32 bits.
constexpr float SignedUnit(uint64_t bits) {
  return static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31F;
}

}  // namespace banyan
