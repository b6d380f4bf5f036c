// A StateRequest is one worker's request to read or write part of a shard's state, between that
// worker's rounds. It may be sent again on new trees, so carrying one out twice does no harm.
//
// Going up, the payload is a StateRequest, then the keys where it names rows, then what it writes.
// Coming down, it is what was read.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "net/wire/bytes.h"

namespace banyan::net {

// Progress says how far a job's training has come. Every shard keeps a copy.
struct Progress {
  uint64_t steps = 0;  // This counts the non-auxiliary rounds since a worker last set it.
  // Checkpoints of fewer rounds are of an earlier training that was passed over, and are never
  // removed.
  uint64_t first_own_round = 0;
  bool mid_step = false;   // The last round was auxiliary.
  bool from_file = false;  // The values are those of --start-from, and have had no step.
  bool loading = false;    // A worker has begun to replace the state, and has not finished.

  // On the wire, each field has 64 bits. A worker that reads them also gets the number of rounds.
  using Words = std::array<uint64_t, 6>;
  std::string Encode(uint64_t rounds = 0) const {
    std::string bytes;
    AppendBytes(bytes, Words{steps, first_own_round, mid_step, from_file, loading, rounds});
    return bytes;
  }
  // Returns false where the bytes are too few.
  bool Decode(std::string_view bytes) {
    Words words{};
    if (!TakeBytes(bytes, words)) return false;
    *this = {words[0], words[1], words[2] != 0, words[3] != 0, words[4] != 0};
    return true;
  }

  bool operator==(const Progress&) const = default;
};

enum class StatePart : uint8_t {
  kProgress,  // Writing it forgets a step that was cut short.
  kSteps,     // This is a tensor's or a table's number of steps, in 64 bits.
  // A tensor's values can only be read. Writing no bytes sets a tensor's moment to zeros.
  kValues,
  kFirstMoment,
  kSecondMoment,
  kRowCount,  // The count has 64 bits. Writing it removes all of the table's rows.
  kKeys,      // A table's keys can only be read.
};

constexpr bool NamesArray(StatePart part) {
  return part >= StatePart::kValues && part <= StatePart::kSecondMoment;
}

struct StateRequest {
  StatePart part = StatePart::kProgress;
  uint8_t writes = 0;
  uint16_t of_table = 0;
  uint32_t owner = 0;  // This numbers a block or a table.
  uint64_t first = 0;  // This indexes the block's elements, or the shard's keys.
  uint64_t count = 0;  // This counts elements or keys.
};
static_assert(sizeof(StateRequest) == 24);

}  // namespace banyan::net
