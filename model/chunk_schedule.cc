#include "model/chunk_schedule.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace banyan::model {

uint32_t ChunkSizes::At(uint64_t before, uint64_t left) const {
  const uint64_t filling = edge_bytes + before / ramp;
  const uint64_t draining = (uint64_t{edge_bytes} * ramp + left) / (uint64_t{ramp} + 1);
  // Buffers come in powers of two.
  return std::clamp<uint64_t>(std::bit_floor(std::min(filling, draining)), edge_bytes, max_bytes);
}

ChunkSchedule::ChunkSchedule(const Model& model, std::span<const Block> blocks,
                             const ChunkSizes& sizes, uint32_t groups)
    : sizes_(sizes), groups_(groups), first_chunk_(model.tensors.size() + 1) {
  struct Progress {
    uint64_t before = 0;
    uint64_t left = 0;
  };
  std::vector<Progress> shards;
  for (const Block& block : blocks) {
    shards.resize(std::max<size_t>(shards.size(), block.shard + 1));
    shards[block.shard].left +=
        block.count * kernels::ElementSize(model.tensors[block.tensor].type);
  }
  for (uint32_t index = 0; index < blocks.size(); ++index) {
    const Block& block = blocks[index];
    const size_t element_size = kernels::ElementSize(model.tensors[block.tensor].type);
    Progress& shard = shards[block.shard];
    for (uint64_t done = 0; done < block.count;) {
      const auto count = static_cast<uint32_t>(
          std::min(sizes.At(shard.before, shard.left) / element_size, block.count - done));
      chunks_.push_back({.tensor = block.tensor,
                         .block = index,
                         .shard = block.shard,
                         .count = count,
                         .offset = block.offset + done});
      ++first_chunk_[block.tensor + 1];
      done += count;
      shard.before += count * element_size;
      shard.left -= count * element_size;
    }
  }
  std::partial_sum(first_chunk_.begin(), first_chunk_.end(), first_chunk_.begin());
  stripes_.resize(chunks_.size());
  trees_.resize(chunks_.size());
  chunks_.reserve(chunks_.size() * groups);
  for (size_t id = 0; id < trees_.size() * (groups - 1); ++id)
    ++chunks_.emplace_back(chunks_[id]).group;
}

void ChunkSchedule::DealToStripes(uint32_t stripes) {
  if (std::exchange(stripe_count_, stripes) == stripes) return;
  std::vector<std::vector<uint64_t>> loads;
  for (ChunkId id = 0; id < trees_.size(); ++id) {
    const Chunk& chunk = chunks_[id];
    if (chunk.shard >= loads.size()) loads.resize(chunk.shard + 1, std::vector<uint64_t>(stripes));
    std::vector<uint64_t>& load = loads[chunk.shard];
    const auto least = std::ranges::min_element(load);
    *least += chunk.count;
    stripes_[id] = static_cast<uint8_t>(least - load.begin());
  }
}

void ChunkSchedule::DealToTrees(std::span<const std::vector<Rate>> rates) {
  std::vector<std::vector<uint64_t>> loads(rates.size());
  for (size_t shard = 0; shard < rates.size(); ++shard) loads[shard].resize(rates[shard].size());
  for (ChunkId id = 0; id < trees_.size(); ++id) {
    const Chunk& chunk = chunks_[id];
    std::vector<uint64_t>& load = loads[chunk.shard];
    if (load.empty()) continue;
    // The choice rests on one correctly rounded division, so every machine finds the same tree.
    const auto finish = [&](size_t tree) {
      return static_cast<double>(load[tree] + chunk.count) /
             rates[chunk.shard][tree].bits_per_second();
    };
    size_t best = stripes_[id];
    for (size_t tree = best + stripe_count_; tree < load.size(); tree += stripe_count_) {
      if (finish(tree) < finish(best)) best = tree;
    }
    load[best] += chunk.count;
    trees_[id] = static_cast<uint16_t>(best);
  }
}

}  // namespace banyan::model
