// The changes to a shard's state, as frames. A shard applies them to its own Replica and sends the
// same ones to its standby's.
#pragma once

#include <cstdint>

#include "net/wire/frame.h"
#include "server/state/snapshot.h"

namespace banyan {

enum class UpdateKind : uint16_t {
  kBegin,  // A round. Payload: its RoundTerms.
  // value: a chunk. Payload: for a step, the mean in float32; for an all-reduce, in the tensor's
  // type; otherwise the message of its one sender, who is in `ranks`.
  kChunk,
  kAsk,       // value: a chunk that nobody has pushed and somebody pulls.
  kComplete,  // The round.
  kGiveUp,    // round: one of the caller's, which will start over.

  // A whole state, for a new standby. value: a block, but for the last.
  kSteps,  // round: how many it has had.
  kAhead,  // round: one that was cut short. Payload: an ElementRun that has had its step.
  kWhole,  // round: how many are complete. value: whether the initial values have come.
  kArray,  // Plus a StateArray. round: an offset in it. Payload: the bytes from there.
};

inline Frame UpdateOf(UpdateKind kind, uint64_t round, uint32_t value = 0, Payload payload = {}) {
  return {{.type = FrameType::kUpdate,
           .round = round,
           .value = value,
           .kind = static_cast<uint16_t>(kind)},
          {},
          std::move(payload)};
}

}  // namespace banyan
