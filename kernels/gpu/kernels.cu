// This file has the kernels' entry points, and Block, their Team on a GPU: one thread block.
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

  template <typename Load, typename Finish>
  BANYAN_DEVICE void Stream(uint32_t count, const Load& load, const Finish& finish) const {
    __syncthreads();
    for (uint32_t start = threadIdx.x; start < count; start += kDepth * kernels::kTeamThreads) {
      decltype(load(0)) loaded[kDepth];
      BANYAN_UNROLL
      for (uint32_t turn = 0; turn < kDepth; ++turn) {
        if (const uint32_t i = start + turn * kernels::kTeamThreads; i < count)
          loaded[turn] = load(i);
      }
      BANYAN_UNROLL
      for (uint32_t turn = 0; turn < kDepth; ++turn) {
        if (const uint32_t i = start + turn * kernels::kTeamThreads; i < count)
          finish(i, loaded[turn]);
      }
    }
    __syncthreads();
  }

  BANYAN_DEVICE void Raise(uint32_t value) { raised_ = Larger(raised_, value); }

  BANYAN_DEVICE uint32_t TakeLargest() {
    __syncthreads();
    // CUB gives the result to the first thread alone.
    const uint32_t largest =
        Reduce(memory_.reduce).Reduce(raised_, [](uint32_t a, uint32_t b) { return Larger(a, b); });
    raised_ = 0;
    if (threadIdx.x == 0) memory_.largest = largest;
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

  template <typename Load, typename Work, typename Merge, typename Finish>
  BANYAN_DEVICE void InSixteens(uint32_t count, const Load& load, const Work& work,
                                const Merge& merge, const Finish& finish) const {
    // The count is a multiple of 16, so these lanes are all in the loop, or none is.
    const uint32_t lanes = 0xffffU << (threadIdx.x & 16);
    Stream(count, load, [&](uint32_t i, const auto& loaded) {
      const auto worked = work(i, loaded);
      float merged = worked.part;
      BANYAN_UNROLL
      for (int distance = 1; distance < 16; distance *= 2) {
        merged = merge(merged, __shfl_xor_sync(lanes, merged, distance));
      }
      finish(i, worked, merged);
    });
  }

 private:
  // Each thread has this many items' loads under way. The blocks on a multiprocessor then have
  // about 32 KiB, which covers the memory's latency at their share of its bandwidth.
  static constexpr uint32_t kDepth = 2;

  Memory& memory_;
  uint32_t raised_ = 0;
};

// The tasks lie in pinned memory, so each block fetches its own over the bus just once. It stays in
// shared memory, where it takes no registers.
template <typename Task>
BANYAN_DEVICE const Task& OwnTask(Block& block, const Task* tasks) {
  __shared__ uint64_t words[sizeof(Task) / 8];
  static_assert(sizeof words == sizeof(Task));
  block.ForEach(sizeof(Task) / 8, [&](uint32_t i) {
    words[i] = reinterpret_cast<const uint64_t*>(tasks + blockIdx.x)[i];
  });
  return *reinterpret_cast<const Task*>(words);
}

}  // namespace

#define BANYAN_KERNEL(name, Task, blocks, work)                               \
  extern "C" __global__ void __launch_bounds__(kernels::kTeamThreads, blocks) \
      name(const Task* tasks) {                                               \
    __shared__ Block::Memory memory;                                          \
    Block block(memory);                                                      \
    const Task& task = OwnTask(block, tasks);                                 \
    work;                                                                     \
  }
#define BANYAN_SLICES(name, Task, blocks) \
  BANYAN_KERNEL(name, Task, blocks,       \
                if (blockIdx.y < task.slices()) RunSlice(block, task, blockIdx.y))
#define BANYAN_CHUNKS(name, Task, blocks) \
  BANYAN_KERNEL(name, Task, blocks, if (task.needs_chunk()) RunChunk(block, task))

// From sm_100 on, the encoders take more registers.
#if __CUDA_ARCH__ >= 1000
#define BANYAN_ENCODER_BLOCKS 1
#else
#define BANYAN_ENCODER_BLOCKS 2
#endif

// The last argument is the most blocks that fit on a multiprocessor with no register spilled.
BANYAN_SLICES(banyan_sum, kernels::SumTask, 4)
BANYAN_SLICES(banyan_step, kernels::StepTask, 3)
BANYAN_SLICES(banyan_encode_slices, kernels::EncodeTask, BANYAN_ENCODER_BLOCKS + 1)
BANYAN_CHUNKS(banyan_encode_chunks, kernels::EncodeTask, BANYAN_ENCODER_BLOCKS)
BANYAN_SLICES(banyan_decode_slices, kernels::DecodeTask, 3)
BANYAN_CHUNKS(banyan_decode_chunks, kernels::DecodeTask, 4)

}  // namespace banyan::gpu
