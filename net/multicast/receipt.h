// What a multicast's receivers tell its sender. Each switch's relay merges those from below it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/btree_map.h"
#include "absl/status/statusor.h"
#include "net/wire/byte_ranges.h"
#include "net/wire/index_set.h"

namespace banyan::net {

// Gaps holds the bytes of a multicast that are missing, and who lacks each.
class Gaps {
 public:
  struct Gap {
    ByteRanges::Range range;
    IndexSet receivers;
  };

  bool empty() const { return gaps_.empty(); }
  const Gap& front() const { return gaps_.begin()->second; }
  const absl::btree_map<uint64_t, Gap>& by_end() const { return gaps_; }

  void Add(ByteRanges::Range range, const IndexSet& receivers);
  void DropBelow(uint64_t offset);

 private:
  void SplitAt(uint64_t offset);

  absl::btree_map<uint64_t, Gap> gaps_;  // The gaps are keyed by their ends. No two overlap.
};

struct Receipt {
  std::string Encode() const;
  static absl::StatusOr<Receipt> Decode(std::string_view bytes);

  uint64_t taken = 0;  // All bytes below this offset have been verified and passed on.
  uint64_t seen = 0;   // No byte below this is in flight or in a socket, but for repairs.
  Gaps gaps;           // These bytes are to be sent again.
};

// A sender stays within this many bytes of `taken`, which bounds the memory at both ends.
constexpr uint64_t MulticastSpan(uint64_t window_bytes) { return window_bytes + 4096; }

// A Mark is what a sender tells its receivers on the streams. That is how they learn of a loss that
// nothing follows.
struct Mark {
  uint64_t sent = 0;
  uint32_t unfinished = 0;  // The last this many bytes start a frame and do not end it.
};

}  // namespace banyan::net
