#include "kernels/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace banyan::kernels::HWY_NAMESPACE {
namespace {

using WordTag = hn::RebindToUnsigned<FloatTag>;
using IntTag = hn::RebindToSigned<FloatTag>;
using ByteTag = hn::Rebind<uint8_t, FloatTag>;
using Words = hn::Vec<WordTag>;
using Block = std::array<float, kBlockElements>;

// NOLINTBEGIN(google-readability-casting): it takes a substituted enumerator for a cast.
template <CodeWidth kWidth>
constexpr size_t kCodeBytes = kBlockElements * static_cast<size_t>(kWidth) / 8;
template <CodeWidth kWidth>
constexpr uint32_t kZeroCode = ZeroCode(kWidth);
// NOLINTEND(google-readability-casting)

// Returns noise in [0, 1), from a hash of each element's index.
HWY_INLINE Floats Noise(uint32_t first, uint32_t seed) {
  const WordTag tag;
  Words bits = hn::Add(hn::Mul(hn::Iota(tag, 0), hn::Set(tag, kNoiseStep)),
                       hn::Set(tag, (first + seed) * kNoiseStep));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<15>(bits)), hn::Set(tag, kNoiseMix));
  return hn::Mul(hn::ConvertTo(FloatTag(), hn::BitCast(IntTag(), hn::ShiftRight<16>(bits))),
                 Splat(0x1p-16));
}

HWY_INLINE uint16_t EncodeSigns(const float* values, size_t used, uint8_t* codes) {
  const FloatTag tag;
  Floats total = hn::Zero(tag);
  uint64_t negative = 0;
  for (size_t i = 0; i < kBlockElements; i += hn::Lanes(tag)) {
    const Floats lanes = hn::LoadU(tag, values + i);
    total = hn::Add(total, hn::Abs(lanes));
    negative |= hn::BitsFromMask(tag, hn::Lt(lanes, hn::Zero(tag))) << i;
  }
  std::memcpy(codes, &negative, sizeof negative);
  return ToScale(hn::ReduceSum(tag, total) / static_cast<float>(used));
}

// With four bits, byte i holds element i, and above it element i + 32.
template <CodeWidth kWidth>
HWY_INLINE uint16_t EncodeBlock(const float* values, size_t used, uint32_t first, uint32_t seed,
                                uint8_t* codes) {
  if constexpr (kWidth == CodeWidth::kSign) return EncodeSigns(values, used, codes);
  const FloatTag tag;
  Floats largest = hn::Zero(tag);
  for (size_t i = 0; i < kBlockElements; i += hn::Lanes(tag)) {
    largest = hn::Max(largest, hn::Abs(hn::LoadU(tag, values + i)));
  }
  constexpr float kZero = std::max(kZeroCode<kWidth>, 1U);
  const uint16_t scale = ToScale(hn::ReduceMax(tag, largest) * (1 / kZero));
  const Floats inverse = hn::Set(tag, scale == 0 ? 0 : 1 / FromScale(scale));
  const auto code = [&](size_t i) HWY_ATTR {
    const Floats raised = hn::MulAdd(hn::LoadU(tag, values + i), inverse,
                                     hn::Add(Noise(first + i, seed), Splat(kZero)));
    return hn::BitCast(WordTag(),
                       hn::ConvertInRangeTo(IntTag(), hn::Min(raised, Splat(2 * kZero))));
  };
  for (size_t i = 0; i < kCodeBytes<kWidth>; i += hn::Lanes(tag)) {
    Words bytes = code(i);
    if constexpr (kWidth == CodeWidth::kFour) {
      bytes = hn::Or(bytes, hn::ShiftLeft<4>(code(i + kCodeBytes<kWidth>)));
    }
    hn::StoreU(hn::U8FromU32(bytes), ByteTag(), codes + i);
  }
  return scale;
}

template <CodeWidth kWidth>
HWY_INLINE void AddBlock(const uint8_t* codes, float scale, float* sum) {
  const FloatTag tag;
  const Floats factor = hn::Set(tag, scale);
  const auto add = [&](size_t i, Floats units) HWY_ATTR {
    hn::StoreU(hn::MulAdd(units, factor, hn::LoadU(tag, sum + i)), tag, sum + i);
  };
  if constexpr (kWidth == CodeWidth::kSign) {
    uint64_t negative = 0;
    std::memcpy(&negative, codes, sizeof negative);
    for (size_t i = 0; i < kBlockElements; i += hn::Lanes(tag)) {
      const uint64_t bits = negative >> i;
      add(i, hn::IfThenElse(hn::LoadMaskBits(tag, reinterpret_cast<const uint8_t*>(&bits)),
                            Splat(-1), Splat(1)));
    }
  } else {
    const auto units = [&](Words code) HWY_ATTR {
      return hn::Sub(hn::ConvertTo(tag, hn::BitCast(IntTag(), code)), Splat(kZeroCode<kWidth>));
    };
    for (size_t i = 0; i < kCodeBytes<kWidth>; i += hn::Lanes(tag)) {
      const Words bytes = hn::PromoteTo(WordTag(), hn::LoadU(ByteTag(), codes + i));
      if constexpr (kWidth == CodeWidth::kEight) {
        add(i, units(bytes));
      } else {
        add(i, units(hn::And(bytes, hn::Set(WordTag(), 15))));
        add(i + kCodeBytes<kWidth>, units(hn::ShiftRight<4>(bytes)));
      }
    }
  }
}

template <CodeWidth kWidth>
void EncodeAll(const float* values, size_t count, uint32_t seed, uint8_t* out) {
  uint8_t* codes = out + BlocksIn(count) * sizeof(uint16_t);
  Block padded{};
  for (size_t first = 0; first < count; first += kBlockElements) {
    const size_t used = std::min(kBlockElements, count - first);
    if (used < kBlockElements) std::copy_n(values + first, used, padded.begin());
    const uint16_t scale = EncodeBlock<kWidth>(
        used < kBlockElements ? padded.data() : values + first, used, first, seed, codes);
    std::memcpy(out, &scale, sizeof scale);
    out += sizeof scale;
    codes += kCodeBytes<kWidth>;
  }
}

template <CodeWidth kWidth>
void AddAll(const uint8_t* in, size_t count, float weight, float* sum) {
  const uint8_t* codes = in + BlocksIn(count) * sizeof(uint16_t);
  for (size_t first = 0; first < count; first += kBlockElements) {
    uint16_t scale = 0;
    std::memcpy(&scale, in, sizeof scale);
    if (const size_t used = count - first; used >= kBlockElements) {
      AddBlock<kWidth>(codes, weight * FromScale(scale), sum + first);
    } else {
      Block padded{};
      std::copy_n(sum + first, used, padded.begin());
      AddBlock<kWidth>(codes, weight * FromScale(scale), padded.data());
      std::copy_n(padded.begin(), used, sum + first);
    }
    in += sizeof scale;
    codes += kCodeBytes<kWidth>;
  }
}

void Quantize(CodeWidth width, const float* values, size_t count, uint32_t seed, std::byte* out) {
  const auto encode = width == CodeWidth::kEight  ? EncodeAll<CodeWidth::kEight>
                      : width == CodeWidth::kFour ? EncodeAll<CodeWidth::kFour>
                                                  : EncodeAll<CodeWidth::kSign>;
  encode(values, count, seed, reinterpret_cast<uint8_t*>(out));
}

void AddQuantized(CodeWidth width, const std::byte* codes, size_t count, float weight, float* sum) {
  const auto add = width == CodeWidth::kEight  ? AddAll<CodeWidth::kEight>
                   : width == CodeWidth::kFour ? AddAll<CodeWidth::kFour>
                                               : AddAll<CodeWidth::kSign>;
  add(reinterpret_cast<const uint8_t*>(codes), count, weight, sum);
}

}  // namespace
}  // namespace banyan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace banyan::kernels {

HWY_EXPORT(Quantize);
HWY_EXPORT(AddQuantized);

void Quantize(CodeWidth width, const float* values, size_t count, uint32_t seed, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(Quantize)(width, values, count, seed, out);
}

void AddQuantized(CodeWidth width, const std::byte* codes, size_t count, float weight, float* sum) {
  HWY_DYNAMIC_DISPATCH(AddQuantized)(width, codes, count, weight, sum);
}

}  // namespace banyan::kernels
#endif
