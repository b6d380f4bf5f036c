#include "kernels/copy.h"

#include <algorithm>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cc"
#include "hwy/cache_control.h"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace banyan::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

void CopyChunk(const std::byte* from, std::byte* to, size_t size, Reuse reuse) {
  constexpr size_t kLine = 64;
  const hn::CappedTag<uint8_t, kLine> tag;
  const size_t head = std::min(size, -reinterpret_cast<uintptr_t>(to) % kLine);
  const size_t end = size - (size - head) % kLine;
  std::copy_n(from, head, to);
  for (size_t i = head; i < end; i += hn::Lanes(tag)) {
    const auto lanes = hn::LoadU(tag, reinterpret_cast<const uint8_t*>(from + i));
    auto* place = reinterpret_cast<uint8_t*>(to + i);
    reuse == Reuse::kLate ? hn::Stream(lanes, tag, place) : hn::Store(lanes, tag, place);
  }
  std::copy(from + end, from + size, to + end);
  if (reuse == Reuse::kLate) hwy::FlushStream();
}

}  // namespace
}  // namespace banyan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace banyan::kernels {

HWY_EXPORT(CopyChunk);

void CopyChunk(const std::byte* from, std::byte* to, size_t size, Reuse reuse) {
  HWY_DYNAMIC_DISPATCH(CopyChunk)(from, to, size, reuse);
}

}  // namespace banyan::kernels
#endif
