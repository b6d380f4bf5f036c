// A BufferPool recycles chunk buffers, so that a steady round allocates none. Each engine has one
// pool, which outlives its payloads and is used from one thread.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "memory/payload.h"

namespace banyan::memory {

class BufferPool {
 public:
  BufferPool() = default;
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  // Returns the memory that a payload of `size` bytes takes up. Credits count this measure.
  static constexpr size_t Footprint(size_t size) {
    return std::bit_ceil(std::max<size_t>(size, 256));
  }

  // The bytes are uninitialised, and aligned to a cache line.
  Payload Take(size_t size);
  Payload Copy(std::string_view bytes);

  // Gives idle buffers back to the system.
  void Trim();

  // Counts the buffers in use and the idle ones together.
  uint64_t bytes() const { return bytes_; }

 private:
  class Buffer;

  void Recycle(Buffer* buffer);
  void Free(Buffer* buffer);

  // Each log2 of a footprint has a stack, so that the buffer still in the cache goes out first.
  std::array<Buffer*, 64> idle_{};
  uint64_t bytes_ = 0;
  uint64_t idle_bytes_ = 0;
};

}  // namespace banyan::memory
