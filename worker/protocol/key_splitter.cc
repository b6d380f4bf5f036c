#include "worker/protocol/key_splitter.h"

#include <utility>

#include "model/layout.h"

namespace banyan::worker {

KeySplitter::KeySplitter(std::span<const uint64_t> keys, uint32_t shards, size_t most)
    : keys_(keys), most_(most), open_(shards) {
  for (uint32_t shard = 0; shard < shards; ++shard) open_[shard].shard = shard;
}

std::optional<KeySplitter::Part> KeySplitter::Next() {
  while (dealt_ < keys_.size()) {
    Part& part = open_[model::ShardOfKey(keys_[dealt_], open_.size())];
    part.numbers.push_back(dealt_++);
    if (part.numbers.size() == most_) return std::exchange(part, {part.shard, part.place + 1});
  }
  while (closed_ < open_.size()) {
    Part& part = open_[closed_++];
    if (!part.numbers.empty() || part.place == 0) return std::move(part);
  }
  return std::nullopt;
}

}  // namespace banyan::worker
