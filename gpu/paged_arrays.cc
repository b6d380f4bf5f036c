#include "gpu/paged_arrays.h"

#include <utility>

#include "base/status.h"

namespace banyan::gpu {

absl::StatusOr<PagedArrays> PagedArrays::Create(Device& device, size_t element_bytes,
                                                std::span<const uint64_t> elements, size_t engines,
                                                uint32_t spare_pages) {
  constexpr size_t kAlignment = 256;
  PagedArrays made;
  const auto take = [&](size_t bytes) {
    return std::exchange(made.bytes_,
                         made.bytes_ + (bytes + kAlignment - 1) / kAlignment * kAlignment);
  };
  const auto place = [&](uint64_t count) {
    return Place{take(count * element_bytes),
                 take((count + kernels::kTile - 1) / kernels::kTile * sizeof(void*))};
  };
  for (const uint64_t count : elements) made.arrays_.push_back(place(count));
  for (size_t engine = 0; engine < engines; ++engine)
    made.spares_.push_back(place(uint64_t{spare_pages} * kernels::kTile));
  made.device_ = &device;
  // The padding keeps empty spares within the allocation.
  made.bytes_ += kAlignment;
  BANYAN_ASSIGN_OR_RETURN(made.memory_, device.AllocateZeroed(made.bytes_));
  return made;
}

kernels::PagedArray PagedArrays::Of(size_t array, size_t engine) const {
  const auto table = [&](const Place& place) {
    return reinterpret_cast<std::byte**>(memory_.get() + place.table);
  };
  return {memory_.get() + arrays_[array].array, table(arrays_[array]),
          memory_.get() + spares_[engine].array, table(spares_[engine])};
}

}  // namespace banyan::gpu
