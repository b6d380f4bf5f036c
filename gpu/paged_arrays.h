// PagedArrays owns the memory behind kernels::PagedArray, for all of a worker's arrays of one kind
// on one GPU. Pages move between the arrays and every engine's spares, so all of the memory is
// allocated, cleared and freed together.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "gpu/device.h"
#include "kernels/gpu/tasks.h"

namespace banyan::gpu {

class PagedArrays {
 public:
  // An array may have no elements. Each of the engines gets `spare_pages`.
  static absl::StatusOr<PagedArrays> Create(Device& device, size_t element_bytes,
                                            std::span<const uint64_t> elements, size_t engines,
                                            uint32_t spare_pages);

  kernels::PagedArray Of(size_t array, size_t engine) const;
  // Sets all arrays to zeros. No kernel may be using them.
  absl::Status Clear() const { return device_->Clear(memory_.get(), bytes_); }

 private:
  // A Place holds the offsets in `memory_` of an array and of its page table.
  struct Place {
    size_t array;
    size_t table;
  };

  Device* device_ = nullptr;
  Memory memory_;
  size_t bytes_ = 0;
  std::vector<Place> arrays_;
  std::vector<Place> spares_;
};

}  // namespace banyan::gpu
