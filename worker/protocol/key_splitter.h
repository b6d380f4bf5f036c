// A KeySplitter deals keys out to the shards that own them, a frame's worth at a time, so that the
// work and the memory of one step do not depend on how many keys there are.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace banyan::worker {

class KeySplitter {
 public:
  struct Part {
    uint32_t shard = 0;
    uint32_t place = 0;             // The part has this place among that shard's parts.
    std::vector<uint32_t> numbers;  // The part's keys have these indexes among all keys.
  };

  // The keys must outlive the splitter. A part has at most `most` of them.
  KeySplitter(std::span<const uint64_t> keys, uint32_t shards, size_t most);

  // Returns nothing after the last part. A shard that owns none of the keys gets one empty part.
  std::optional<Part> Next();

 private:
  std::span<const uint64_t> keys_;
  size_t most_;
  size_t dealt_ = 0;
  std::vector<Part> open_;  // The index is the shard.
  size_t closed_ = 0;       // Once all keys are dealt, this many shards are finished.
};

}  // namespace banyan::worker
