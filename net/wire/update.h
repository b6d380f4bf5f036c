// The changes to a shard's state, as kData frames. A shard applies them to its own Replica and
// sends the same ones to its standby's.
#pragma once

#include <cstdint>

#include "net/wire/frame.h"

namespace banyan::net {

enum class UpdateKind : uint16_t {
  kBegin,  // position: a round. Payload: its RoundTerms.
  // value: a chunk. Payload: for a step, the mean in float32, unless the shard holds it; for an
  // all-reduce, in the tensor's type; otherwise the message of its one sender, whose rank is the
  // position.
  kChunk,
  kAsk,       // value: a chunk that nobody has pushed and somebody pulls.
  kRows,      // value: a table. Payload: Rows with their mean gradients, which wait for the next.
  kStepRows,  // This steps all of the round's rows at once.
  // Ends the round. Payload, where not all count alike: the Participants, and the ranks that ended
  // the round.
  kComplete,
  kGiveUp,  // position: the caller's round that will start over.
  kWrite,   // Payload: a StateRequest that writes, with all that follows it.

  // These four send a whole state to a new standby or shard. value: the receiver's block or table.
  kSteps,       // position: how many steps the block has had.
  kAhead,       // position: a step that was cut short. Payload: an ElementRun that has had it.
  kTableSteps,  // position: how many steps the table has had.
  // position: how many rounds are complete. value: whether the initial values have come. Payload:
  // Progress.
  kWhole,

  // These two go to a detached worker.
  kValue,  // value: a tensor. position: an offset in it. Payload: the bytes from there.
  // value: the job's shards. position: the rounds that the values hold, or kInMidRound. Payload: as
  // for the kComplete of the last of those rounds.
  kFetched,

  // These two send a state's arrays. position: an offset in the array. Payload: the bytes there.
  kArray = 16,     // A StateArray is added to this.
  kRowArray = 32,  // A RowArray is added to this, and the array is of all the sender's rows.
};

inline constexpr uint64_t kInMidRound = UINT64_MAX;

inline Frame UpdateOf(UpdateKind kind, uint64_t position, uint32_t value = 0,
                      memory::Payload payload = {}) {
  return {{.type = FrameType::kData,
           .position = position,
           .value = value,
           .kind = static_cast<uint16_t>(kind)},
          {},
          std::move(payload)};
}

}  // namespace banyan::net
