#include "model/chunk_schedule.h"

#include <algorithm>
#include <numeric>

namespace banyan {

ChunkSchedule::ChunkSchedule(const Model& model, std::span<const Block> blocks,
                             uint32_t chunk_bytes)
    : chunk_bytes_(chunk_bytes), first_chunk_(model.tensors.size() + 1) {
  for (uint32_t index = 0; index < blocks.size(); ++index) {
    const Block& block = blocks[index];
    const uint64_t most = chunk_bytes / ElementSize(model.tensors[block.tensor].type);
    for (uint64_t done = 0; done < block.count; done += most) {
      chunks_.push_back({.tensor = block.tensor,
                         .block = index,
                         .shard = block.shard,
                         .count = static_cast<uint32_t>(std::min(most, block.count - done)),
                         .offset = block.offset + done});
      ++first_chunk_[block.tensor + 1];
    }
  }
  std::partial_sum(first_chunk_.begin(), first_chunk_.end(), first_chunk_.begin());
  trees_.resize(chunks_.size());
}

void ChunkSchedule::Stripe(std::span<const std::vector<Rate>> rates) {
  std::vector<std::vector<uint64_t>> loads(rates.size());
  for (size_t shard = 0; shard < rates.size(); ++shard) loads[shard].resize(rates[shard].size());
  for (ChunkId id = 0; id < chunks_.size(); ++id) {
    const Chunk& chunk = chunks_[id];
    std::vector<uint64_t>& load = loads[chunk.shard];
    if (load.empty()) continue;
    // One correctly rounded division, so every machine finds the same tree.
    const auto finish = [&](size_t tree) {
      return static_cast<double>(load[tree] + chunk.count) /
             rates[chunk.shard][tree].bits_per_second();
    };
    size_t best = 0;
    for (size_t tree = 1; tree < load.size(); ++tree) {
      if (finish(tree) < finish(best)) best = tree;
    }
    load[best] += chunk.count;
    trees_[id] = static_cast<uint16_t>(best);
  }
}

}  // namespace banyan
