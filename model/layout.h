// The layout says which shard owns which part of which tensor, and which rows. Every member of a
// job computes the same layout from the declaration and the shards' shares.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"
#include "model/model.h"

namespace banyan::model {

// A Block is a run of one tensor that one shard owns.
struct Block {
  uint32_t tensor = 0;
  uint32_t shard = 0;
  uint64_t offset = 0;  // The offset and the count are in elements.
  uint64_t count = 0;
};

// Returns blocks in the order of the tensors and their elements. A large tensor spreads over all
// shards in proportion to `shares`; small neighbours stay together; an empty one has no block.
std::vector<Block> LayOutBlocks(const Model& model, std::span<const double> shares);

// Calls `visit(a, b, first, end)` for the elements that two blocks have in common, one from each of
// two layouts of a model.
template <typename Visit>
void ForEachOverlap(std::span<const Block> from, std::span<const Block> to, Visit visit) {
  for (uint32_t a = 0, b = 0; a < from.size() && b < to.size();) {
    const uint64_t a_end = from[a].offset + from[a].count;
    const uint64_t b_end = to[b].offset + to[b].count;
    visit(a, b, std::max(from[a].offset, to[b].offset), std::min(a_end, b_end));
    if (a_end <= b_end) ++a;
    if (b_end <= a_end) ++b;
  }
}

// Each shard owns an equal range of the keys' hashes, in order. Checkpoints depend on this rule.
constexpr uint32_t ShardOfKey(uint64_t key, uint32_t shards) {
  return static_cast<uint32_t>((RandomBits(0, key) >> 32) * shards >> 32);
}

// Writes the values that a key's row starts with. Checkpoints depend on these values too.
void InitialRow(const TableSpec& table, uint64_t key, float* values);

struct KeyRange {
  uint32_t shard = 0;
  uint32_t shards = 1;

  bool Has(uint64_t key) const { return ShardOfKey(key, shards) == shard; }
  bool Overlaps(const KeyRange& other) const {
    return shard * other.shards < (other.shard + 1) * shards &&
           other.shard * shards < (shard + 1) * other.shards;
  }
};

}  // namespace banyan::model
