// RoundTerms is what all members must agree on for one round. A worker proposes terms in kBegin;
// the lead shard adds the grant and sends them out in kStart.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/ids.h"
#include "compress/options.h"
#include "kernels/optimizer.h"
#include "model/chunk_schedule.h"
#include "net/wire/participants.h"

namespace banyan::net {

// On the wire, each of the caller's rounds has an odd number. The even one before it is for a
// catch-up round, in which newcomers get the parameters and compression starts afresh.
constexpr uint64_t WireRound(uint64_t round) { return 2 * round + 1; }
constexpr uint64_t CatchUpBefore(uint64_t round) { return 2 * round; }
constexpr bool IsCatchUp(uint64_t wire_round) { return wire_round % 2 == 0; }
// The result is also how many of the caller's rounds come before that one.
constexpr uint64_t CallersRound(uint64_t wire_round) { return wire_round / 2; }

// Need says how much a round needs the workers that it counts, where it need not count all.
enum class Need : uint8_t {
  kValues,  // Workers push and pull, so the shards can make up for whatever one misses.
  kMeans,   // Workers also all-reduce, or push rows.
  kSender,  // One worker stores a value.
  kAll,     // The round waits for every worker.
};

// A RoundIntent is what a caller says of a round beyond its calls. Synchronous workers must agree.
struct RoundIntent {
  // The round is not a step of its own, but prepares the next. Shards hold its means.
  bool auxiliary = false;
  // The summary is lines of text, which the library only compares.
  std::string summary;
  // kStepHeld has a scale for each tensor. Workers may differ in their rounding.
  std::vector<float> scales;

  bool operator==(const RoundIntent&) const = default;
};

struct RoundTerms {
  // `upward` is false while no worker has anything to send. A second kStart may set it mid-round.
  bool upward = true;
  // Whether the proposer sends something that all workers send. It decides what the trees should
  // suit.
  bool averages = true;
  // Each group has the settings that rank `proposer` gave it.
  std::vector<kernels::OptimizerSettings> optimizers;
  Rank proposer = 0;
  bool exact = false;         // No lossy codec may be used.
  float compute_seconds = 0;  // The proposer's step had run this long when it asked.
  Need need = Need::kAll;
  RoundIntent intent;
  // A proposer lists participants only to leave out workers that have joined in mid-step.
  Participants participants;

  // The next three fields are in kBegin only. An offer does not start the round, but puts its
  // proposer among the participants.
  bool offer = false;
  float samples = 0;
  uint32_t lag = 0;  // The gradients were computed from values this many rounds old.

  // The rest of the fields are in kStart only.
  uint32_t revision = 0;  // The revision rises when the grant changes in mid-round.
  double share = 0;       // Every tree may run at this multiple of its planned rate.
  model::ChunkSizes chunks;
  compress::RoundCodecs codecs;
  // No other job could want the job's links, so workers may send the next round's chunks ahead of
  // its grant, as if it had these terms.
  bool invites_ahead = false;
  bool repeats = false;  // The chunks that were sent ahead for this round count.

  // Whether a worker that asks for one of the two would agree with the other, and all count alike.
  bool AsksTheSameAs(const RoundTerms& other) const;

  std::string Encode() const;
  static absl::StatusOr<RoundTerms> Decode(std::string_view bytes);
  // Decodes, and also checks the fields of kStart.
  static absl::StatusOr<RoundTerms> DecodeStart(std::string_view bytes);
};

}  // namespace banyan::net
