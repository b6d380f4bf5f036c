// A ZeroedArray starts as zeros and is allocated on first use. The system zeroes large allocations
// page by page, so none stalls its member. Several engines may ask for its elements at once.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/units.h"

namespace banyan::memory {

class ZeroedArray {
 public:
  ZeroedArray() = default;
  ZeroedArray(ZeroedArray&& other) noexcept { *this = std::move(other); }
  ZeroedArray& operator=(ZeroedArray&& other) noexcept {
    memory_ = std::move(other.memory_);
    start_ = other.start_.exchange(nullptr);
    return *this;
  }

  // Returns element `offset` of an array of `count` elements. `count` is the same in every call.
  template <typename T = std::byte>
  absl::StatusOr<T*> At(size_t offset, size_t count, size_t element_size = sizeof(T)) {
    std::byte* const start = Start(count * element_size);
    if (start == nullptr) {
      return absl::ResourceExhaustedError(
          absl::StrCat("out of memory for ", FormatSize(count * element_size)));
    }
    return reinterpret_cast<T*>(start + offset * element_size);
  }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  // Large arrays start on a cache line, and at different places in their pages. Side by side at the
  // same place they evict each other from the first-level cache, which costs AdamW a third of its
  // speed.
  std::byte* Start(size_t bytes) {
    std::byte* earlier = start_.load(std::memory_order_acquire);
    if (earlier != nullptr) return earlier;
    constexpr size_t kLine = 64;
    static std::atomic<size_t> arrays = 0;
    const size_t padding = bytes < 128 * kKiB ? 0 : kLine + arrays++ % 4 * 17 * kLine;
    std::unique_ptr<std::byte, Free> memory(
        static_cast<std::byte*>(std::calloc(bytes + padding, 1)));
    if (memory == nullptr) return nullptr;
    std::byte* start = memory.get() + padding;
    if (padding > 0) start -= reinterpret_cast<uintptr_t>(start) % kLine;
    if (!start_.compare_exchange_strong(earlier, start)) return earlier;
    memory_ = std::move(memory);
    return start;
  }

  std::unique_ptr<std::byte, Free> memory_;
  std::atomic<std::byte*> start_ = nullptr;
};

}  // namespace banyan::memory
