// Two GPUs made of host memory and threads, behind CUDA's driver API. Each stream is a thread that
// does its work late, and out of step with the others. A device address cannot be touched: it only
// stands for memory elsewhere, unless EMULATED_GPU_VISIBLE is set so that a card can register it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>

namespace banyan::emulator {

inline constexpr int kGpus = 2;
inline constexpr int kPinned = -1;

class Stream {
 public:
  explicit Stream(int gpu);

  void Add(std::function<void()> work);
  void Synchronize();

  const int gpu;

 private:
  void Run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> work_;
};

struct Allocation {
  int gpu;  // It may also be kPinned.
  size_t bytes;
  std::byte* real;
  uint64_t id;
};

class Machine {
 public:
  static Machine& Get();

  // Full of garbage. Null where the GPU has no room.
  std::byte* Allocate(int gpu, size_t bytes);
  void Free(const void* address);
  size_t UsedOn(int gpu) {
    const std::lock_guard lock(mutex_);
    return used_[gpu];
  }
  std::optional<Allocation> Find(const void* address, size_t* offset = nullptr);

  // It returns where the bytes at an address are, for work on `gpu`. Those that a GPU could not
  // reach end the process, as does running past their end.
  std::byte* Reach(int gpu, const void* address, size_t bytes, bool pageable = false);

  std::atomic<size_t> capacity = size_t{4} << 30;  // Each GPU has so many bytes.
  std::atomic<uint64_t> bus_bytes = 0;             // It counts tensors and messages, either way.
  std::atomic<uint64_t> launches = 0;
  // While it counts, this grows by the 32-byte sectors that each of a warp's accesses touches.
  std::atomic<bool> counts_traffic = false;
  std::atomic<uint64_t> kernel_bytes = 0;
  std::atomic<uintptr_t> remapped_page = 0;  // The 2 MiB around it count as other memory.
  std::atomic<bool> faulted = false;
  std::atomic<void*> captured = nullptr;  // A stream that some thread is capturing into a graph.

 private:
  std::mutex mutex_;
  std::map<const std::byte*, Allocation> allocations_;
  std::map<int, size_t> used_;
  uint64_t allocated_ = 0;
};

// Runs a kernel's own source on the processor. Null for an unknown name.
using Kernel = void (*)(int gpu, const void* tasks, size_t count, uint32_t slices);
Kernel FindKernel(std::string_view name);

}  // namespace banyan::emulator
