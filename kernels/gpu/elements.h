// A thread loads and stores a quad, which is four elements, so that a warp's accesses coalesce.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/gpu/team.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace banyan::gpu {

BANYAN_DEVICE uint32_t Smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }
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

// Rounds to the nearest, and to even in a tie.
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

// Adds a decoded value to a sum that is kept in the tensor's type, without making it infinite.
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

template <typename Unit, typename Team>
BANYAN_DEVICE void CopyUnits(Team& team, const std::byte* from, std::byte* to, uint32_t bytes) {
  team.Stream(
      bytes / sizeof(Unit), [&](uint32_t i) { return Fetch<Unit>(from + i * sizeof(Unit)); },
      [&](uint32_t i, const Unit& unit) { Put(to + i * sizeof(Unit), unit); });
}

// Copies in the widest units that both ends' alignment allows.
template <typename Team>
BANYAN_DEVICE void CopyBytes(Team& team, const void* source, void* target, uint32_t bytes) {
  const auto* const from = static_cast<const std::byte*>(source);
  auto* const to = static_cast<std::byte*>(target);
  uint32_t done = 0;
  if (IsAligned(from, 16) && IsAligned(to, 16)) {
    CopyUnits<Words<4>>(team, from, to, done = bytes / 16 * 16);
  } else if (IsAligned(from, 4) && IsAligned(to, 4)) {
    CopyUnits<uint32_t>(team, from, to, done = bytes / 4 * 4);
  }
  if (done < bytes) CopyUnits<uint8_t>(team, from + done, to + done, bytes - done);
}

struct Quad {
  float at[4];

  template <typename Each>
  static BANYAN_DEVICE Quad Of(const Each& each) {
    return {{each(0), each(1), each(2), each(3)}};
  }

  BANYAN_DEVICE uint32_t Largest() const {
    return Larger(Larger(Magnitude(at[0]), Magnitude(at[1])),
                  Larger(Magnitude(at[2]), Magnitude(at[3])));
  }
};

// Raw is a quad as it lies in memory. Halves take the first two words. Loads stay in this form
// until they are needed, so that a thread can have several under way.
using Raw = Words<4>;

BANYAN_DEVICE uint32_t QuadsIn(uint32_t count) { return (count + 3) / 4; }

BANYAN_DEVICE Quad Widen(kernels::ElementType type, const Raw& raw) {
  if (type == kernels::ElementType::kFloat32)
    return Quad::Of([&](int i) { return std::bit_cast<float>(raw.at[i]); });
  return Quad::Of([&](int i) { return FromHalf(type, raw.at[i / 2] >> i % 2 * 16); });
}

BANYAN_DEVICE Raw Narrow(kernels::ElementType type, const Quad& quad) {
  if (type == kernels::ElementType::kFloat32) {
    const auto bits = [&](int i) { return std::bit_cast<uint32_t>(quad.at[i]); };
    return {{bits(0), bits(1), bits(2), bits(3)}};
  }
  const auto pair = [&](int i) {
    return ToHalf(type, quad.at[i]) | uint32_t{ToHalf(type, quad.at[i + 1])} << 16;
  };
  return {{pair(0), pair(2), 0, 0}};
}

// An Array views elements in memory. Past its end, loads give zeros and stores do nothing. With
// kEven, the caller has checked even(), and asks for no quad past the end.
class Array {
 public:
  BANYAN_DEVICE Array(const std::byte* data, kernels::ElementType type, uint32_t count)
      : Array(data, data, UINT32_MAX, type, count) {}
  // The elements from `split` on lie in another page, as if the array started at `later`.
  BANYAN_DEVICE Array(const std::byte* data, const std::byte* later, uint32_t split,
                      kernels::ElementType type, uint32_t count)
      : data_(const_cast<std::byte*>(data)),
        later_(const_cast<std::byte*>(later)),
        split_(split),
        count_(count),
        type_(type) {}

  BANYAN_DEVICE explicit operator bool() const { return data_ != nullptr; }
  BANYAN_DEVICE kernels::ElementType type() const { return type_; }
  // Returns whether the array has only whole, aligned quads.
  BANYAN_DEVICE bool even() const { return count_ % 4 == 0 && IsAligned(data_, 4 * size()); }

  template <bool kEven>
  BANYAN_DEVICE Raw Load(uint32_t quad) const {
    if (kEven || IsEven(quad)) {
      if (wide()) return Fetch<Raw>(At(4 * quad));
      const auto halves = Fetch<Words<2>>(At(4 * quad));
      return {{halves.at[0], halves.at[1], 0, 0}};
    }
    const auto bits = [&](uint32_t i) { return 4 * quad + i < count_ ? Bits(4 * quad + i) : 0; };
    const Raw each{{bits(0), bits(1), bits(2), bits(3)}};
    return wide() ? each
                  : Raw{{each.at[0] | each.at[1] << 16, each.at[2] | each.at[3] << 16, 0, 0}};
  }

  template <bool kEven>
  BANYAN_DEVICE void Store(uint32_t quad, const Raw& raw) const {
    if (kEven || IsEven(quad)) {
      wide() ? Put(At(4 * quad), raw) : Put(At(4 * quad), Words<2>{{raw.at[0], raw.at[1]}});
    } else {
      BANYAN_UNROLL
      for (uint32_t i = 0; i < 4; ++i) {
        if (4 * quad + i < count_)
          SetBits(4 * quad + i, wide() ? raw.at[i] : raw.at[i / 2] >> i % 2 * 16);
      }
    }
  }
  template <bool kEven>
  BANYAN_DEVICE void Store(uint32_t quad, const Quad& values) const {
    Store<kEven>(quad, Narrow(type_, values));
  }

  // The next four need an index within the array.
  BANYAN_DEVICE uint32_t Bits(uint32_t index) const {
    return wide() ? Fetch<uint32_t>(At(index)) : Fetch<uint16_t>(At(index));
  }
  BANYAN_DEVICE void SetBits(uint32_t index, uint32_t bits) const {
    wide() ? Put(At(index), bits) : Put(At(index), static_cast<uint16_t>(bits));
  }
  BANYAN_DEVICE float Get(uint32_t index) const {
    return wide() ? std::bit_cast<float>(Bits(index)) : FromHalf(type_, Bits(index));
  }
  BANYAN_DEVICE void Set(uint32_t index, float value) const {
    SetBits(index, wide() ? std::bit_cast<uint32_t>(value) : ToHalf(type_, value));
  }

 private:
  BANYAN_DEVICE bool wide() const { return type_ == kernels::ElementType::kFloat32; }
  BANYAN_DEVICE uint32_t size() const { return wide() ? 4 : 2; }
  BANYAN_DEVICE std::byte* At(uint32_t index) const {
    return (index < split_ ? data_ : later_) + index * size();
  }
  // Pages are aligned, so an aligned quad lies within one page.
  BANYAN_DEVICE bool IsEven(uint32_t quad) const {
    return 4 * quad + 4 <= count_ && IsAligned(At(4 * quad), 4 * size());
  }

  std::byte* data_;
  std::byte* later_;
  uint32_t split_;
  uint32_t count_;
  kernels::ElementType type_;
};

// A Run is a range of a chunk's elements.
struct Run {
  static BANYAN_DEVICE Run Of(uint32_t number, uint32_t size, uint32_t count) {
    return {number * size, Smaller(size, count - number * size)};
  }

  // Returns this run of the array at `data`. A null array stays null.
  BANYAN_DEVICE Array In(const std::byte* data, kernels::ElementType type) const {
    return {data != nullptr ? data + first * kernels::FloatSize(type) : nullptr, type, count};
  }

  uint32_t first;
  uint32_t count;
};

// Calls `each` with the tiles of a run that starts on a tile's boundary.
template <typename Each>
BANYAN_DEVICE void ForTiles(Run run, const Each& each) {
  for (uint32_t done = 0; done < run.count; done += kernels::kTile)
    each(Run{run.first + done, Smaller(kernels::kTile, run.count - done)});
}

// Calls `work` with std::true_type or std::false_type, so that each case has code of its own.
template <typename Work>
BANYAN_DEVICE void WithEvenness(bool even, const Work& work) {
  even ? work(std::true_type()) : work(std::false_type());
}

}  // namespace banyan::gpu
