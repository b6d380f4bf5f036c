// The kernels' entry points, and their Team on a GPU: one thread block.
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "kernels/gpu/decode.h"
#include "kernels/gpu/encode.h"
#include "kernels/gpu/update.h"

namespace banyan::gpu {
namespace {

class Block {
 public:
  using Reduce = cub::BlockReduce<uint32_t, kernels::kTeamThreads>;
  using Prefix = cub::BlockScan<uint64_t, kernels::kTeamThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  struct Memory {
    Shared shared;
    Reduce::TempStorage reduce;
    Prefix::TempStorage prefix;
    uint32_t largest;
  };

  explicit BANYAN_DEVICE Block(Memory& memory) : memory_(memory) {}

  BANYAN_DEVICE Shared& shared() const { return memory_.shared; }
  BANYAN_DEVICE void Count(uint32_t& counter) const { atomicAdd(&counter, 1U); }

  template <typename Each>
  BANYAN_DEVICE void ForEach(uint32_t count, const Each& each) const {
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < count; i += kernels::kTeamThreads) each(i);
    __syncthreads();
  }

  template <typename Each>
  BANYAN_DEVICE uint32_t Max(uint32_t count, const Each& each) const {
    uint32_t own = 0;
    ForEach(count, [&](uint32_t i) { own = Larger(own, each(i)); });
    // CUB gives the result to the first thread alone.
    own = Reduce(memory_.reduce).Reduce(own, [](uint32_t a, uint32_t b) { return Larger(a, b); });
    if (threadIdx.x == 0) memory_.largest = own;
    __syncthreads();
    return memory_.largest;
  }

  template <typename Weigh, typename Emit>
  BANYAN_DEVICE uint64_t Scan(uint32_t count, const Weigh& weigh, const Emit& emit) const {
    uint64_t total = 0;
    __syncthreads();
    for (uint32_t start = 0; start < count; start += kernels::kTeamThreads) {
      const uint32_t i = start + threadIdx.x;
      const Weighed own = i < count ? weigh(i) : Weighed{0, 0};
      uint64_t before = 0;
      uint64_t tile = 0;
      Prefix(memory_.prefix).ExclusiveSum(own.weight, before, tile);
      if (i < count) emit(i, own, total + before);
      total += tile;
      // CUB's memory is used again.
      __syncthreads();
    }
    return total;
  }

  template <typename Load, typename Merge, typename Finish>
  BANYAN_DEVICE void InEights(uint32_t count, const Load& load, const Merge& merge,
                              const Finish& finish) const {
    // The count is a multiple of 8, so these lanes are all in the loop, or none is.
    const uint32_t lanes = 0xffU << (threadIdx.x & 24);
    ForEach(count, [&](uint32_t i) {
      const auto loaded = load(i);
      float merged = loaded.part;
      BANYAN_UNROLL
      for (int distance = 1; distance < 8; distance *= 2) {
        merged = merge(merged, __shfl_xor_sync(lanes, merged, distance));
      }
      finish(i, loaded, merged);
    });
  }

 private:
  Memory& memory_;
};

// The tasks lie in pinned memory, so each block fetches its own over the bus just once.
template <typename Task>
BANYAN_DEVICE void RunOwn(const Task* tasks) {
  __shared__ Block::Memory memory;
  __shared__ uint64_t words[sizeof(Task) / 8];
  static_assert(sizeof words == sizeof(Task));
  Block block(memory);
  block.ForEach(sizeof(Task) / 8, [&](uint32_t i) {
    words[i] = reinterpret_cast<const uint64_t*>(tasks + blockIdx.x)[i];
  });
  Task task;
  memcpy(&task, words, sizeof task);
  Run(block, task);
}

}  // namespace

#define BANYAN_KERNEL(name, Task)                                                                  \
  extern "C" __global__ void __launch_bounds__(kernels::kTeamThreads, 2) name(const Task* tasks) { \
    RunOwn(tasks);                                                                                 \
  }

BANYAN_KERNEL(banyan_encode, kernels::EncodeTask)
BANYAN_KERNEL(banyan_decode, kernels::DecodeTask)
BANYAN_KERNEL(banyan_sum, kernels::SumTask)
BANYAN_KERNEL(banyan_step, kernels::StepTask)

}  // namespace banyan::gpu
