// These helpers load and store float32 lanes from arrays of any computable type. They are compiled
// once for each Highway target.
#if defined(BANYAN_KERNELS_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BANYAN_KERNELS_LANES_INL_H_
#undef BANYAN_KERNELS_LANES_INL_H_
#else
#define BANYAN_KERNELS_LANES_INL_H_
#endif

#include <cstddef>
#include <type_traits>

#include "hwy/highway.h"
#include "kernels/element_type.h"

HWY_BEFORE_NAMESPACE();
namespace banyan::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;

template <typename Halves>
HWY_INLINE Floats WidenLanes(Halves halves) {
  const FloatTag tag;
  const Floats wide = hn::PromoteTo(tag, halves);
  if constexpr (HWY_TARGET <= HWY_AVX2 || !std::is_same_v<hn::TFromV<Halves>, hwy::float16_t>)
    return wide;
  // Without F16C, Highway widens float16's infinities and NaNs to finite values from 65536 up.
  const auto special = hn::Ge(hn::Abs(wide), hn::Set(tag, 65536));
  return hn::Or(wide, hn::IfThenElseZero(special, hn::Inf(tag)));
}

// A Position is one vector's place in the arrays of a kernel. The last one may be short.
template <bool kWhole>
struct Position {
  size_t index;
  size_t count;

  template <typename T>
  HWY_INLINE auto LoadAsIs(const T* array) const {
    const hn::Rebind<T, FloatTag> tag;
    return kWhole ? hn::LoadU(tag, array + index) : hn::LoadN(tag, array + index, count);
  }

  template <typename T>
  HWY_INLINE Floats Load(const T* array) const {
    const auto lanes = LoadAsIs(array);
    if constexpr (std::is_same_v<T, float>) {
      return lanes;
    } else {
      return WidenLanes(lanes);
    }
  }

  template <typename T>
  HWY_INLINE void Store(Floats values, T* array) const {
    const hn::Rebind<T, FloatTag> tag;
    hn::Vec<decltype(tag)> lanes;
    if constexpr (std::is_same_v<T, float>) {
      lanes = values;
    } else {
      lanes = hn::DemoteTo(tag, values);
    }
    if constexpr (kWhole) {
      hn::StoreU(lanes, tag, array + index);
    } else {
      hn::StoreN(lanes, tag, array + index, count);
    }
  }
};

// Calls `body` with each Position of `count` elements. The tail goes through the same vector
// arithmetic as the rest, so an element's result does not depend on where chunks are cut.
template <typename Body>
HWY_INLINE void ForEachVector(size_t count, const Body& body) {
  const size_t lanes = hn::Lanes(FloatTag());
  size_t index = 0;
  for (; index + lanes <= count; index += lanes) body(Position<true>{index, lanes});
  if (index < count) body(Position<false>{index, count - index});
}

// Calls `body` with a null pointer to the C++ type of `type`.
template <typename Body>
HWY_INLINE void WithType(ElementType type, const Body& body) {
  switch (type) {
    case ElementType::kFloat32:
      return body(static_cast<float*>(nullptr));
    case ElementType::kFloat16:
      return body(static_cast<hwy::float16_t*>(nullptr));
    default:  // Callers pass only the types that can be computed with.
      return body(static_cast<hwy::bfloat16_t*>(nullptr));
  }
}

HWY_INLINE Floats Splat(double value) { return hn::Set(FloatTag(), static_cast<float>(value)); }

}  // namespace banyan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
