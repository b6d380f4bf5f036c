// The kernels are written once, for a Team: the threads that work on one task. nvcc compiles them
// for a thread block, and the tests' compiler for a loop, so all but the team's own few primitives
// can be checked without a GPU.
//
// Every thread runs a kernel's body with the same values, and shares out work only through these.
// Each primitive begins and ends with a barrier, and calls back in no particular order.
//
//   void ForEach(n, each)             each(i) for i below n
//   uint32_t Max(n, each)             the largest each(i), or 0
//   uint64_t Scan(n, weigh, emit)     emit(i, weigh(i), the weights before i); returns their total
//   void InEights(n, load, merge, finish)
//                                     finish(i, load(i), m), where m merges the `part` of the 8
//                                     loads from i / 8 * 8 on; n is a multiple of 8
//   void Count(uint32_t& counter)     within a callback: adds 1 atomically
//   Shared& shared()
#pragma once

#include <cstdint>

#include "kernels/codec_format.h"

#ifdef __CUDACC__
#define BANYAN_DEVICE __device__ __forceinline__
#define BANYAN_UNROLL _Pragma("unroll")
#else
#define BANYAN_DEVICE inline
#define BANYAN_UNROLL
#endif

namespace banyan::gpu {

// Memory that a team has to itself. It starts as garbage.
struct Shared {
  uint32_t bins[kernels::kBins];
  uint32_t found[2];
};

struct Weighed {
  uint64_t weight;
  uint32_t note;  // Whatever `emit` should not have to work out again.
};

}  // namespace banyan::gpu
