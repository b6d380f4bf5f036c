// ByteRanges is a set of a stream's bytes.
#pragma once

#include <cstdint>
#include <optional>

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

  bool Covers(Range range) const;
  // Returns the first run of this set's bytes from `offset` on.
  std::optional<Range> From(uint64_t offset) const;

 private:
  // This maps each range's end to its first byte. No two touch.
  absl::btree_map<uint64_t, uint64_t> firsts_;
};

}  // namespace banyan::net
