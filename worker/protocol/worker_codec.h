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
#include "worker/protocol/gpu_tensors.h"

namespace banyan {

class WorkerCodec {
 public:
  // All that it refers to outlives it.
  WorkerCodec(const Compression& options, const Model& model, Encoder& encoder, BufferPool& pool,
              GpuTensors gpus);

  bool enabled() const { return options_.enabled(); }
  void StartRound(const CodecChoice& up, bool exact);
  // In a catch-up round, all that is kept in step with a shard goes back to zeros.
  void StartAfresh();
  // It is for a round that is being repaired. Returns whether the messages so far must be sent
  // again as they were. Under EF21 a shard may have applied one, or be new, so exact values replace
  // both estimates.
  bool ResumeRound();
  // Whether Encode changes this kUp frame, or state by it.
  bool Compresses(const Chunk& chunk, const Frame& up) const;

  // Compresses a kUp frame, which has a dense payload.
  absl::Status Encode(const Chunk& chunk, Frame& frame);
  // A kDown frame's values, dense, for the rest of the round. Every such frame comes through here,
  // wanted or not, so that the common copy stays common.
  absl::StatusOr<Payload> Decode(const Chunk& chunk, const Frame& frame);

  // The following do the same for a tensor on a GPU, where both take time.
  GpuTensors& gpus() { return gpus_; }
  enum class Handover {
    kDirect,   // The frame can be sent as it is.
    kTaken,    // It will come out of GpuTensors::TakeUploaded.
    kEncoded,  // It will come out there too, as a message that cannot be made a second time.
    kTooSoon,
  };
  using Direct = absl::FunctionRef<bool(const Payload&)>;
  absl::StatusOr<Handover> EncodeOnGpu(const Chunk& chunk, Frame& frame, Direct direct,
                                       absl::Time now);
  // Returns where to receive a kDown frame whose values belong at `place`. It may be empty.
  Payload PlaceOnGpu(const Chunk& chunk, const FrameHeader& header, Payload place, Direct direct);
  // `place` is empty where the caller has not named one yet. If it does, DeliverOnGpu follows.
  absl::Status DecodeOnGpu(const Chunk& chunk, const Frame& frame, Payload place);
  absl::Status DeliverOnGpu(const Chunk& chunk, const Frame& frame, Payload place);

  // The record is of what has come down in this round.
  const RoundRecord& record() const { return record_; }

 private:
  struct State {
    ErrorFeedback upward;
    Estimate common;
  };

  bool MovesCommonCopy(const Chunk& chunk, const FrameHeader& down) const;
  // An exact round is not smoothed.
  Feedback feedback() const {
    return exact_ && options_.feedback == Feedback::kEf21Momentum ? Feedback::kEf21
                                                                  : options_.feedback;
  }
  Outbound OutboundOf(const Chunk& chunk, const Frame& frame);
  // Checks a kDown frame, and records it.
  absl::StatusOr<EncodedChunk> Admit(const Chunk& chunk, const Frame& frame);

  const Compression options_;
  const Model& model_;
  Encoder& encoder_;
  BufferPool& pool_;
  LayerSplit split_;
  std::vector<State> states_;
  bool exact_ = false;
  RoundRecord record_;
  GpuTensors gpus_;  // It comes last, since its work refers to the split.
};

}  // namespace banyan
