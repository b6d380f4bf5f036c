// A ChunkSchedule has a round's chunks: their boundaries, and the tree that each takes. The round's
// terms carry only a rule for their sizes, and every member derives the same schedule from it.
#pragma once

#include <cstdint>
#include <ranges>
#include <span>
#include <vector>

#include "base/units.h"
#include "model/layout.h"
#include "model/model.h"

namespace banyan::model {

inline constexpr uint32_t kMinChunkBytes = 256;
inline constexpr uint32_t kMaxChunkBytes = 4 * kMiB;
inline constexpr uint64_t kMaxChunks = uint64_t{1} << 24;

// A ChunkId numbers a chunk within its round, over all shards.
using ChunkId = uint32_t;

// A Chunk is a run of one block. It never spans tensors, so no tensor waits for another.
struct Chunk {
  uint32_t tensor = 0;
  uint32_t block = 0;
  uint32_t shard = 0;
  uint32_t count = 0;   // The count and the offset are in elements.
  uint64_t offset = 0;  // The offset counts from the start of the tensor.
  uint32_t group = 0;   // Each of a job's groups of ranks has its own copy of every chunk.
};

// Chunks are small at both ends of a shard's bytes, where the pipeline fills and drains, and double
// toward the middle. The rule is symmetric, so it suits a forward and a backward order of tensors.
struct ChunkSizes {
  uint32_t edge_bytes = 0;
  uint32_t max_bytes = 0;
  // A chunk may be one byte larger for every so many bytes between it and the nearer end.
  uint32_t ramp = 1;

  static constexpr ChunkSizes Fixed(uint32_t bytes) { return {bytes, bytes}; }

  bool valid() const {
    return kMinChunkBytes <= edge_bytes && edge_bytes <= max_bytes && max_bytes <= kMaxChunkBytes &&
           ramp > 0;
  }
  // Returns the largest size for a chunk after `before` bytes, with `left` to go including its own.
  uint32_t At(uint64_t before, uint64_t left) const;

  bool operator==(const ChunkSizes&) const = default;
};

class ChunkSchedule {
 public:
  // `sizes` must be valid.
  ChunkSchedule(const Model& model, std::span<const Block> blocks, const ChunkSizes& sizes,
                uint32_t groups = 1);

  const ChunkSizes& sizes() const { return sizes_; }
  uint32_t groups() const { return groups_; }
  size_t size() const { return chunks_.size(); }
  const Chunk& operator[](ChunkId id) const { return chunks_[id]; }
  auto ChunksOf(uint32_t tensor, uint32_t group = 0) const {
    const ChunkId before = group * first_chunk_.back();
    return std::views::iota(before + first_chunk_[tensor], before + first_chunk_[tensor + 1]);
  }

  // Deals each shard's chunks to the job's stripes, so that any stretch of them is split evenly.
  // The trees have no say in this, so a chunk stays with its engine when its round is repaired.
  void DealToStripes(uint32_t stripes);
  uint32_t StripeOf(ChunkId id) const { return stripes_[id % stripes_.size()]; }
  // Deals each stripe's chunks to its trees likewise, in proportion to their rates. `rates` is by
  // shard, and then by tree as net::Stripes numbers them; a shard with no rates is left out.
  void DealToTrees(std::span<const std::vector<Rate>> rates);
  // Returns the chunk's tree, numbered among the trees of the chunk's shard and group.
  uint32_t TreeOf(ChunkId id) const { return trees_[id % trees_.size()]; }

 private:
  ChunkSizes sizes_;
  uint32_t groups_;
  std::vector<Chunk> chunks_;
  std::vector<ChunkId> first_chunk_;  // Each tensor has an entry, and a last one marks the end.
  uint32_t stripe_count_ = 1;
  // `stripes_` and `trees_` cover only the first group's chunks, since all groups are dealt alike.
  std::vector<uint8_t> stripes_;
  std::vector<uint16_t> trees_;
};

}  // namespace banyan::model
