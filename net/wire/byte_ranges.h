// A set of a file's bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/btree_map.h"

namespace banyan::net {

class ByteRanges {
 public:
  struct Range {
    uint64_t first = 0;
    uint64_t end = 0;

    uint64_t size() const { return end - first; }
  };

  ByteRanges() = default;
  explicit ByteRanges(Range range) { Add(range); }

  void Add(Range range);
  // The list goes first, end, first, end. Pairs that are no range are ignored.
  void AddListed(std::span<const uint64_t> ends);
  std::vector<uint64_t> Listed() const;

  bool Covers(Range range) const;
  // The first run of this set's bytes from `offset` on.
  std::optional<Range> From(uint64_t offset) const;
  ByteRanges Intersection(const ByteRanges& other) const;
  // Returns the bytes below `size` that it lacks.
  ByteRanges Complement(uint64_t size) const;
  uint64_t bytes() const;

 private:
  // It maps each range's end to its first byte. No two touch.
  absl::btree_map<uint64_t, uint64_t> firsts_;
};

}  // namespace banyan::net
