#include "kernels/search.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/search.cc"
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

// Lanes past the array's end are zeros, for which `wanted` must be false.
template <typename Wanted>
HWY_INLINE size_t Find(size_t count, uint32_t* indices, const Wanted& wanted) {
  const hn::RebindToUnsigned<FloatTag> tag;
  size_t found = 0;
  ForEachVector(count, [&](auto at) HWY_ATTR {
    const auto places = hn::Add(hn::Iota(tag, 0), hn::Set(tag, static_cast<uint32_t>(at.index)));
    found += hn::CompressStore(places, hn::RebindMask(tag, wanted(at)), tag, indices + found);
  });
  return found;
}

size_t FindAtLeast(const float* values, size_t count, float threshold, uint32_t* indices) {
  return Find(count, indices,
              [=](auto at) HWY_ATTR { return hn::Ge(hn::Abs(at.Load(values)), Splat(threshold)); });
}

template <typename Bits>
HWY_INLINE size_t FindDifferentBits(const void* a, const void* b, size_t count, uint32_t* indices) {
  return Find(count, indices, [=](auto at) HWY_ATTR {
    const auto load = [&](const void* array) HWY_ATTR {
      const auto lanes = at.LoadAsIs(static_cast<const Bits*>(array));
      if constexpr (sizeof(Bits) == sizeof(float)) {
        return lanes;
      } else {
        return hn::PromoteTo(hn::RebindToUnsigned<FloatTag>(), lanes);
      }
    };
    return hn::Ne(load(a), load(b));
  });
}

size_t FindDifferent(ElementType type, const void* a, const void* b, size_t count,
                     uint32_t* indices) {
  return type == ElementType::kFloat32 ? FindDifferentBits<uint32_t>(a, b, count, indices)
                                       : FindDifferentBits<uint16_t>(a, b, count, indices);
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
