#include "kernels/search.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/search.cc"
#include "hwy/cache_control.h"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace banyan::kernels::HWY_NAMESPACE {
namespace {

using IntTag = hn::RebindToSigned<FloatTag>;

// Magnitudes order as their bits do, with infinity and then NaN at the top.
float LargestMagnitude(ElementType type, const void* values, size_t count) {
  auto largest = hn::Zero(IntTag());
  WithType(type, [&]<typename T>(T*) HWY_ATTR {
    ForEachVector(count, [&](auto at) HWY_ATTR {
      largest =
          hn::Max(largest, hn::BitCast(IntTag(), hn::Abs(at.Load(static_cast<const T*>(values)))));
    });
  });
  return std::bit_cast<float>(hn::ReduceMax(IntTag(), largest));
}

// `wanted` gives a mask, from a function that loads an array's vector. Lanes past the array's end
// are zeros, for which it must be false. Storing compressed vectors would be slow on AMD's cores.
template <typename T, typename Wanted>
HWY_INLINE size_t Find(size_t count, uint32_t* indices, const Wanted& wanted) {
  constexpr size_t kWord = 64;
  constexpr size_t kPrefetchBytes = 2048;
  const hn::CappedTag<T, kWord> tag;
  uint32_t* out = indices;
  const auto list = [&](size_t first, size_t size, const auto& load) HWY_ATTR {
    uint64_t bits = 0;
    HWY_UNROLL(4)
    for (size_t lane = 0; lane < size; lane += hn::Lanes(tag)) {
      const auto mask = wanted([&](const T* array) HWY_ATTR { return load(array, first + lane); });
      bits |= hn::BitsFromMask(tag, mask) << lane;
    }
    // It writes four at a time, so that sparse finds need no branch that could be mispredicted.
    uint32_t* const end = out + std::popcount(bits);
    do {
      HWY_UNROLL(4)
      for (int each = 0; each < 4; ++each, bits &= bits - 1)
        *out++ = first + std::countr_zero(bits);
    } while (bits != 0);
    out = end;
  };
  const size_t whole = count / kWord * kWord;
  for (size_t first = 0; first < whole; first += kWord) {
    list(first, kWord, [&](const T* array, size_t at) HWY_ATTR {
      // The listing leaves the processor too little room to run ahead by itself.
      hwy::Prefetch(array + at + kPrefetchBytes / sizeof(T));
      return hn::LoadU(tag, array + at);
    });
  }
  list(whole, count - whole,
       [&](const T* array, size_t at) HWY_ATTR { return hn::LoadN(tag, array + at, count - at); });
  return out - indices;
}

size_t FindAtLeast(const float* values, size_t count, float threshold, uint32_t* indices) {
  return Find<float>(count, indices, [=](const auto& load) HWY_ATTR {
    const auto lanes = load(values);
    return hn::Ge(hn::Abs(lanes), hn::Set(hn::DFromV<decltype(lanes)>(), threshold));
  });
}

size_t FindDifferent(ElementType type, const void* a, const void* b, size_t count,
                     uint32_t* indices) {
  const auto find = [=]<typename Bits>(Bits) HWY_ATTR {
    return Find<Bits>(count, indices, [=](const auto& load) HWY_ATTR {
      return hn::Ne(load(static_cast<const Bits*>(a)), load(static_cast<const Bits*>(b)));
    });
  };
  return type == ElementType::kFloat32 ? find(uint32_t{}) : find(uint16_t{});
}

bool AllBitsZero(const void* bytes, size_t size) {
  const hn::ScalableTag<uint8_t> tag;
  auto any = hn::Zero(tag);
  for (size_t i = 0; i < size; i += hn::Lanes(tag)) {
    any = hn::Or(any, hn::LoadN(tag, static_cast<const uint8_t*>(bytes) + i, size - i));
  }
  return hn::AllTrue(tag, hn::Eq(any, hn::Zero(tag)));
}

}  // namespace
}  // namespace banyan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace banyan::kernels {

HWY_EXPORT(LargestMagnitude);
HWY_EXPORT(FindAtLeast);
HWY_EXPORT(FindDifferent);
HWY_EXPORT(AllBitsZero);

float LargestMagnitude(ElementType type, const void* values, size_t count) {
  return HWY_DYNAMIC_DISPATCH(LargestMagnitude)(type, values, count);
}

size_t FindAtLeast(const float* values, size_t count, float threshold, uint32_t* indices) {
  return HWY_DYNAMIC_DISPATCH(FindAtLeast)(values, count, threshold, indices);
}

size_t FindDifferent(ElementType type, const void* a, const void* b, size_t count,
                     uint32_t* indices) {
  return HWY_DYNAMIC_DISPATCH(FindDifferent)(type, a, b, count, indices);
}

bool AllBitsZero(const void* bytes, size_t size) {
  return HWY_DYNAMIC_DISPATCH(AllBitsZero)(bytes, size);
}

}  // namespace banyan::kernels
#endif
