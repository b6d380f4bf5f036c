// A worker's side of compression: what it has yet to send, and its share of the workers' common
// copy. State is by tensor, and is taken on first use.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "compress/budget.h"
#include "compress/feedback.h"
#include "compress/layer_split.h"
#include "compress/options.h"
#include "model/chunk_schedule.h"
#include "net/wire/encoded_chunk.h"

namespace banyan {

class WorkerCodec {
 public:
  // All that it refers to outlives it.
  WorkerCodec(const Compression& options, const Model& model, Encoder& encoder, BufferPool& pool);

  bool enabled() const { return options_.enabled(); }
  void StartRound(const CodecChoice& up, bool exact);

  // Compresses a kUp frame, which has a dense payload.
  absl::Status Encode(const Chunk& chunk, Frame& frame);
  // A kDown frame's values, dense, for the rest of the round. Every such frame comes through here,
  // wanted or not, so that the common copy stays common.
  absl::StatusOr<Payload> Decode(const Chunk& chunk, const Frame& frame);

  // Of what has come down in this round.
  const RoundRecord& record() const { return record_; }

 private:
  struct State {
    Residual residual;
    Momentum momentum;
    Estimate estimate;  // EF21's.
    Estimate common;
  };

  absl::StatusOr<Message> WithFeedback(State& state, Outbound chunk);

  const Compression options_;
  const Model& model_;
  Encoder& encoder_;
  BufferPool& pool_;
  LayerSplit split_;
  std::vector<State> states_;
  std::vector<std::byte> smoothed_;
  bool exact_ = false;
  RoundRecord record_;
};

}  // namespace banyan
