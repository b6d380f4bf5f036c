// How large a round's chunks are.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "base/units.h"
#include "net/wire/tree_part.h"

namespace banyan {

struct Pipeline {
  uint64_t bytes = 0;  // That the busiest shard owns.
  Rate rate;           // Of the whole job. Zero where it is not known.
  uint32_t depth = 1;  // Hops from a shard to its furthest worker.
  uint64_t window_bytes = 0;
};

// Each chunk costs some CPU time on every hop, and the first must cross all hops twice before the
// pipeline is full. The size that minimises the sum is the geometric mean of the two scales.
inline uint32_t ChooseChunkBytes(const Pipeline& pipeline) {
  constexpr double kSecondsPerChunk = 10e-6;
  const Rate rate = pipeline.rate > Rate() ? pipeline.rate : Rate::Gbps(25);
  const double best = std::sqrt(static_cast<double>(pipeline.bytes) * kSecondsPerChunk *
                                rate.bytes_per_second() / (2.0 * pipeline.depth));
  const auto bounded = static_cast<uint64_t>(std::clamp<double>(best, 16 * kKiB, 256 * kKiB));
  return static_cast<uint32_t>(
      std::bit_floor(std::min(bounded, pipeline.window_bytes / kChunksPerWindow)));
}

}  // namespace banyan
