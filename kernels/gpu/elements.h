// Loads and stores of eight elements at a time, in accesses of 16 bytes where alignment allows.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/gpu/team.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace banyan::gpu {

BANYAN_DEVICE uint32_t Larger(uint32_t a, uint32_t b) { return a > b ? a : b; }

// Magnitudes order as their bits do, with infinity and then NaN at the top.
BANYAN_DEVICE uint32_t Magnitude(float value) {
  return std::bit_cast<uint32_t>(value) & 0x7fffffff;
}

BANYAN_DEVICE uint32_t CountBits(uint32_t bits) {
#ifdef __CUDACC__
  return __popc(bits);
#else
  return std::popcount(bits);
#endif
}

BANYAN_DEVICE float FromHalf(kernels::ElementType type, uint16_t bits) {
  if (type == kernels::ElementType::kBFloat16) return kernels::FromScale(bits);
#ifdef __CUDACC__
  return __half2float(__ushort_as_half(bits));
#else
  return std::bit_cast<_Float16>(bits);
#endif
}

// It rounds to the nearest, and to even in a tie.
BANYAN_DEVICE uint16_t ToHalf(kernels::ElementType type, float value) {
  if (type == kernels::ElementType::kBFloat16) {
    const auto bits = std::bit_cast<uint32_t>(value);
    if (Magnitude(value) > 0x7f800000) return bits >> 16 | 0x40;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
#ifdef __CUDACC__
  return __half_as_ushort(__float2half_rn(value));
#else
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
#endif
}

BANYAN_DEVICE float RoundTo(kernels::ElementType type, float value) {
  return type == kernels::ElementType::kFloat32 ? value : FromHalf(type, ToHalf(type, value));
}

BANYAN_DEVICE float ClampToSent(kernels::ElementType type, float value) {
  return fminf(fmaxf(value, -kernels::LargestSent(type)), kernels::LargestSent(type));
}

// A decoded value joins a sum that is kept in the tensor's type, and must not make it infinite.
BANYAN_DEVICE float AddDecoded(kernels::ElementType type, float sum, float decoded) {
  return type == kernels::ElementType::kFloat32 ? sum + decoded : ClampToSent(type, sum + decoded);
}

template <int kCount>
struct alignas(4 * kCount) Words {
  uint32_t at[kCount];
};

BANYAN_DEVICE bool IsAligned(const void* address, uint32_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// `from` and `left` are even. What lies past `left` bytes reads as zeros, and is not touched.
template <int kCount>
BANYAN_DEVICE Words<kCount> Read(const std::byte* from, int left = 4 * kCount) {
  if (left >= 4 * kCount && IsAligned(from, 4 * kCount)) {
    return *reinterpret_cast<const Words<kCount>*>(from);
  }
  Words<kCount> words{};
  BANYAN_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const auto* halves = reinterpret_cast<const uint16_t*>(from) + 2 * i;
    if (4 * i + 4 <= left && IsAligned(from, 4)) {
      words.at[i] = reinterpret_cast<const uint32_t*>(from)[i];
    } else if (4 * i < left) {
      words.at[i] = halves[0] | (4 * i + 2 < left ? uint32_t{halves[1]} << 16 : 0);
    }
  }
  return words;
}

template <int kCount>
BANYAN_DEVICE void Write(const Words<kCount>& words, std::byte* to, int left = 4 * kCount) {
  if (left >= 4 * kCount && IsAligned(to, 4 * kCount)) {
    *reinterpret_cast<Words<kCount>*>(to) = words;
    return;
  }
  BANYAN_UNROLL
  for (int i = 0; i < kCount; ++i) {
    auto* halves = reinterpret_cast<uint16_t*>(to) + 2 * i;
    if (4 * i + 4 <= left && IsAligned(to, 4)) {
      reinterpret_cast<uint32_t*>(to)[i] = words.at[i];
    } else if (4 * i < left) {
      halves[0] = words.at[i];
      if (4 * i + 2 < left) halves[1] = words.at[i] >> 16;
    }
  }
}

template <typename Team>
BANYAN_DEVICE void CopyBytes(Team& team, const std::byte* from, std::byte* to, uint32_t bytes) {
  team.ForEach((bytes + 15) / 16, [&](uint32_t i) {
    const int left = static_cast<int>((bytes & ~1U) - 16 * i);
    Write(Read<4>(from + 16 * i, left), to + 16 * i, left);
    if (left < 16 && bytes % 2 != 0) to[bytes - 1] = from[bytes - 1];
  });
}

struct Octet {
  float at[8];

  template <typename Each>
  static BANYAN_DEVICE Octet Of(const Each& each) {
    Octet octet;
    BANYAN_UNROLL
    for (int i = 0; i < 8; ++i) octet.at[i] = each(i);
    return octet;
  }

  BANYAN_DEVICE uint32_t Largest() const {
    uint32_t largest = 0;
    BANYAN_UNROLL
    for (const float value : at) largest = Larger(largest, Magnitude(value));
    return largest;
  }
};

// A place says where an octet's two runs of four elements start.
struct Place {
  uint32_t first;
  uint32_t second;

  static BANYAN_DEVICE Place Whole(uint32_t octet) { return {8 * octet, 8 * octet + 4}; }
  // A byte of 4-bit codes holds two elements that lie half a block apart.
  static BANYAN_DEVICE Place Split(uint32_t octet) {
    const uint32_t first = octet / 8 * 64 + octet % 8 * 4;
    return {first, first + 32};
  }

  BANYAN_DEVICE uint32_t IndexOf(int i) const { return i < 4 ? first + i : second + i - 4; }
};

BANYAN_DEVICE uint32_t OctetsIn(uint32_t count) { return (count + 7) / 8; }

// Past its end it reads as zeros, and stores do nothing.
class Array {
 public:
  BANYAN_DEVICE Array(const std::byte* data, kernels::ElementType type, uint32_t count)
      : data_(const_cast<std::byte*>(data)), type_(type), count_(count) {}

  BANYAN_DEVICE Octet Load(Place place) const {
    if (type_ == kernels::ElementType::kFloat32) {
      const Words<4> low = Read<4>(At(place.first), Left(place.first));
      const Words<4> high = Read<4>(At(place.second), Left(place.second));
      return Octet::Of(
          [&](int i) { return std::bit_cast<float>(i < 4 ? low.at[i % 4] : high.at[i % 4]); });
    }
    Words<4> words;
    if (place.second == place.first + 4) {
      words = Read<4>(At(place.first), Left(place.first));
    } else {
      const Words<2> low = Read<2>(At(place.first), Left(place.first));
      const Words<2> high = Read<2>(At(place.second), Left(place.second));
      words = {{low.at[0], low.at[1], high.at[0], high.at[1]}};
    }
    return Octet::Of([&](int i) { return FromHalf(type_, words.at[i / 2] >> i % 2 * 16); });
  }

  BANYAN_DEVICE void Store(Place place, const Octet& octet) const {
    if (type_ == kernels::ElementType::kFloat32) {
      const auto bits = [&](int i) { return std::bit_cast<uint32_t>(octet.at[i]); };
      Write<4>({{bits(0), bits(1), bits(2), bits(3)}}, At(place.first), Left(place.first));
      Write<4>({{bits(4), bits(5), bits(6), bits(7)}}, At(place.second), Left(place.second));
      return;
    }
    const auto pair = [&](int i) {
      return ToHalf(type_, octet.at[i]) | uint32_t{ToHalf(type_, octet.at[i + 1])} << 16;
    };
    const Words<4> words{{pair(0), pair(2), pair(4), pair(6)}};
    if (place.second == place.first + 4) return Write(words, At(place.first), Left(place.first));
    Write<2>({{words.at[0], words.at[1]}}, At(place.first), Left(place.first));
    Write<2>({{words.at[2], words.at[3]}}, At(place.second), Left(place.second));
  }

  // These four are for an index within the array.
  BANYAN_DEVICE uint32_t Bits(uint32_t index) const {
    return Read<1>(At(index), static_cast<int>(kernels::FloatSize(type_))).at[0];
  }
  BANYAN_DEVICE void SetBits(uint32_t index, uint32_t bits) const {
    Write<1>({{bits}}, At(index), static_cast<int>(kernels::FloatSize(type_)));
  }
  BANYAN_DEVICE float Get(uint32_t index) const {
    const uint32_t bits = Bits(index);
    return type_ == kernels::ElementType::kFloat32 ? std::bit_cast<float>(bits)
                                                   : FromHalf(type_, bits);
  }
  BANYAN_DEVICE void Set(uint32_t index, float value) const {
    SetBits(index, type_ == kernels::ElementType::kFloat32 ? std::bit_cast<uint32_t>(value)
                                                           : ToHalf(type_, value));
  }

  template <typename Team>
  BANYAN_DEVICE uint32_t Largest(Team& team) const {
    return team.Max(OctetsIn(count_), [&](uint32_t i) { return Load(Place::Whole(i)).Largest(); });
  }

 private:
  BANYAN_DEVICE std::byte* At(uint32_t index) const {
    return data_ + index * kernels::FloatSize(type_);
  }
  BANYAN_DEVICE int Left(uint32_t index) const {
    return (static_cast<int>(count_) - static_cast<int>(index)) *
           static_cast<int>(kernels::FloatSize(type_));
  }

  std::byte* data_;
  kernels::ElementType type_;
  uint32_t count_;
};

// The scales and codes of kSign, kInt4 or kInt8, by octet: 8 of them make a block.
class BlockCodes {
 public:
  static BANYAN_DEVICE bool Serves(kernels::Codec codec) {
    return codec >= kernels::Codec::kSign && codec <= kernels::Codec::kInt8;
  }

  BANYAN_DEVICE BlockCodes(const std::byte* body, kernels::Codec codec, uint32_t count)
      : scales_(reinterpret_cast<uint16_t*>(const_cast<std::byte*>(body))),
        blocks_(kernels::BlocksIn(count)),
        width_(codec == kernels::Codec::kSign   ? kernels::CodeWidth::kSign
               : codec == kernels::Codec::kInt4 ? kernels::CodeWidth::kFour
                                                : kernels::CodeWidth::kEight) {}

  BANYAN_DEVICE kernels::CodeWidth width() const { return width_; }
  BANYAN_DEVICE uint32_t octets() const { return 8 * blocks_; }
  BANYAN_DEVICE uint16_t& scale(uint32_t octet) const { return scales_[octet / 8]; }
  BANYAN_DEVICE Place PlaceOf(uint32_t octet) const {
    return width_ == kernels::CodeWidth::kFour ? Place::Split(octet) : Place::Whole(octet);
  }

  // An octet's codes, packed as in the message.
  BANYAN_DEVICE int ShiftOf(int i) const {
    if (width_ == kernels::CodeWidth::kFour) return i % 4 * 8 + i / 4 * 4;
    return i * static_cast<int>(width_);
  }
  BANYAN_DEVICE uint64_t Get(uint32_t octet) const {
    if (width_ == kernels::CodeWidth::kSign) return static_cast<uint64_t>(*At(octet));
    if (width_ == kernels::CodeWidth::kFour) return Read<1>(At(octet)).at[0];
    const Words<2> words = Read<2>(At(octet));
    return words.at[0] | uint64_t{words.at[1]} << 32;
  }
  BANYAN_DEVICE void Set(uint32_t octet, uint64_t codes) const {
    const auto low = static_cast<uint32_t>(codes);
    if (width_ == kernels::CodeWidth::kSign) *At(octet) = static_cast<std::byte>(low);
    if (width_ == kernels::CodeWidth::kFour) Write<1>({{low}}, At(octet));
    if (width_ == kernels::CodeWidth::kEight)
      Write<2>({{low, static_cast<uint32_t>(codes >> 32)}}, At(octet));
  }

  BANYAN_DEVICE Octet Decode(uint64_t codes, uint16_t scale_bits) const {
    return Octet::Of([&](int i) {
      const auto code =
          static_cast<int>(codes >> ShiftOf(i) & ((1U << static_cast<int>(width_)) - 1));
      const int units = width_ == kernels::CodeWidth::kSign
                            ? 1 - 2 * code
                            : code - static_cast<int>(kernels::ZeroCode(width_));
      return static_cast<float>(units) * kernels::FromScale(scale_bits);
    });
  }

 private:
  BANYAN_DEVICE std::byte* At(uint32_t octet) const {
    return reinterpret_cast<std::byte*>(scales_ + blocks_) + octet * static_cast<uint32_t>(width_);
  }

  uint16_t* scales_;
  uint32_t blocks_;
  kernels::CodeWidth width_;
};

}  // namespace banyan::gpu
