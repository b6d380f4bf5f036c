// A round's chunks: their boundaries, and the tree that each takes. The grant carries only the
// chunk size, and every member derives the same schedule from it.
#pragma once

#include <cstdint>
#include <ranges>
#include <span>
#include <vector>

#include "base/units.h"
#include "model/layout.h"
#include "model/model.h"

namespace banyan {

inline constexpr uint32_t kMinChunkBytes = 256;
inline constexpr uint32_t kMaxChunkBytes = 4 * kMiB;
inline constexpr uint64_t kMaxChunks = uint64_t{1} << 24;

// A chunk's number within its round, over all shards.
using ChunkId = uint32_t;

// A run of one block. A chunk never spans tensors, so no tensor waits for another.
struct Chunk {
  uint32_t tensor = 0;
  uint32_t block = 0;
  uint32_t shard = 0;
  uint32_t count = 0;   // Elements.
  uint64_t offset = 0;  // Elements from the start of the tensor.
};

class ChunkSchedule {
 public:
  // `chunk_bytes` is the most that a chunk holds, between kMinChunkBytes and kMaxChunkBytes.
  ChunkSchedule(const Model& model, std::span<const Block> blocks, uint32_t chunk_bytes);

  uint32_t chunk_bytes() const { return chunk_bytes_; }
  size_t size() const { return chunks_.size(); }
  const Chunk& operator[](ChunkId id) const { return chunks_[id]; }
  auto ChunksOf(uint32_t tensor) const {
    return std::views::iota(first_chunk_[tensor], first_chunk_[tensor + 1]);
  }

  // Deals each shard's chunks to its trees, so that any stretch of them is split in proportion to
  // the trees' rates. `rates` is by shard, then by tree; a shard with no rates is left out.
  void Stripe(std::span<const std::vector<Rate>> rates);
  uint32_t TreeOf(ChunkId id) const { return trees_[id]; }

 private:
  uint32_t chunk_bytes_;
  std::vector<Chunk> chunks_;
  std::vector<ChunkId> first_chunk_;  // By tensor, and one more.
  std::vector<uint16_t> trees_;
};

}  // namespace banyan
