// The kernels are written once, for a Team: the threads that work on one slice or chunk. nvcc
// compiles them for a thread block, and the tests' compiler for a loop, so all but the team's own
// few primitives can be checked without a GPU.
//
// Every thread runs a kernel's body with the same values, and shares out work only through these.
// Each primitive begins and ends with a barrier, and calls back in no particular order.
// Neighbouring items go to neighbouring threads.
//
//   void ForEach(n, each)             each(i) for i below n
//   void Stream(n, load, finish)      finish(i, load(i)), with several loads under way per thread
//   void InSixteens(n, load, work, merge, finish)
//                                     finish(i, w, m), where w is work(i, load(i)), and m merges
//                                     the `part` of the 16 w from i / 16 * 16 on; n is a multiple
//                                     of 16
//   uint64_t Scan(n, weigh, emit)     emit(i, weigh(i), the weights before i); returns their total
//   uint32_t TakeLargest()            the largest that was raised since the last call, or 0
//   void Raise(uint32_t value)        within a callback
//   void Count(uint32_t& counter)     within a callback: adds 1 atomically, in shared memory
//   Shared& shared()
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/gpu/tasks.h"

#ifdef __CUDACC__
#define BANYAN_DEVICE __device__ __forceinline__
#define BANYAN_UNROLL _Pragma("unroll")
#else
#define BANYAN_DEVICE inline
#define BANYAN_UNROLL
#endif

namespace banyan::gpu {

// Shared is the memory that a team has to itself. It starts uninitialised.
struct alignas(16) Shared {
  uint32_t stage[kernels::kTile];
  // The bytes have room for a tile's gaps, with the ends of those before.
  uint8_t bytes[kernels::kTile + 32];
  uint16_t places[kernels::kTile];
  uint16_t scales[kernels::kTile / 64];
  uint32_t bins[kernels::kBins];
  uint32_t words[256];
  uint32_t found[2];
  alignas(16) std::byte tiles[1024];  // Each of a slice's tiles has its Owed here.
};

struct Weighed {
  uint64_t weight;
  uint64_t note;  // `weigh` leaves here what `emit` should not have to work out again.
};

#ifndef __CUDACC__
// The emulator counts the sectors that each access touches.
void NoteAccess(const void* address, size_t bytes);
#endif

// All that may be global memory is read through Fetch and written through Put.
template <typename T>
BANYAN_DEVICE T Fetch(const void* from) {
#ifndef __CUDACC__
  NoteAccess(from, sizeof(T));
#endif
  return *static_cast<const T*>(from);
}

template <typename T>
BANYAN_DEVICE void Put(void* to, const T& value) {
#ifndef __CUDACC__
  NoteAccess(to, sizeof(T));
#endif
  *static_cast<T*>(to) = value;
}

}  // namespace banyan::gpu
