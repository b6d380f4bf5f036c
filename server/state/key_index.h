// A KeyIndex maps 64-bit keys, of which there may be billions, to numbers. The index is in parts,
// so that no rehash stalls a shard. One thread at a time may call it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/random.h"

namespace banyan::server {

class KeyIndex {
 public:
  using Part = absl::flat_hash_map<uint64_t, uint32_t>;

  Part& PartFor(uint64_t key) { return parts_[PlaceOf(key)]; }
  const Part& PartFor(uint64_t key) const { return parts_[PlaceOf(key)]; }
  std::span<Part> parts() { return parts_; }

 private:
  static constexpr size_t kParts = 256;

  // The first part gets twice the keys of the last, so they do not all fill up at once.
  static size_t PlaceOf(uint64_t key) {
    constexpr uint64_t kEnd = 1 << 16;
    const uint64_t hash = RandomBits(1, key) % kEnd;
    return hash * (4 * kEnd - hash) * kParts / (3 * kEnd * kEnd);
  }

  std::vector<Part> parts_ = std::vector<Part>(kParts);
};

}  // namespace banyan::server
