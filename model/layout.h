// Which shard owns which part of which tensor. Every member of a job computes the same layout from
// the declaration and the shards' shares.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/model.h"

namespace banyan {

// A run of one tensor that one shard owns.
struct Block {
  uint32_t tensor = 0;
  uint32_t shard = 0;
  uint64_t offset = 0;  // In elements, as is `count`.
  uint64_t count = 0;
};

// Blocks in the order of the tensors and their elements. A large tensor spreads over all shards in
// proportion to `shares`; neighbouring small ones stay together; an empty one has no block.
std::vector<Block> LayOutBlocks(const Model& model, std::span<const double> shares);

}  // namespace banyan
