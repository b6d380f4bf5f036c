// Memory that starts as zeros and is taken on first use. The system zeroes large allocations page
// by page, so none stalls its member.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/units.h"

namespace banyan::memory {

class ZeroedArray {
 public:
  // Element `offset` of an array of `count` elements, which is the same in every call.
  template <typename T = std::byte>
  absl::StatusOr<T*> At(size_t offset, size_t count, size_t element_size = sizeof(T)) {
    if (!taken() && !Take(count * element_size)) {
      return absl::ResourceExhaustedError(
          absl::StrCat("out of memory for ", FormatSize(count * element_size)));
    }
    return reinterpret_cast<T*>(start_ + offset * element_size);
  }

  bool taken() const { return memory_ != nullptr; }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  // Large arrays start on a cache line, and at different places in their pages. Side by side at the
  // same place they evict each other from the first-level cache, which costs AdamW a third of its
  // speed.
  bool Take(size_t bytes) {
    constexpr size_t kLine = 64;
    static std::atomic<size_t> arrays = 0;
    const size_t padding = bytes < 128 * kKiB ? 0 : kLine + arrays++ % 4 * 17 * kLine;
    memory_.reset(static_cast<std::byte*>(std::calloc(bytes + padding, 1)));
    if (!taken()) return false;
    start_ = memory_.get() + padding;
    if (padding > 0) start_ -= reinterpret_cast<uintptr_t>(start_) % kLine;
    return true;
  }

  std::unique_ptr<std::byte, Free> memory_;
  std::byte* start_ = nullptr;
};

}  // namespace banyan::memory
