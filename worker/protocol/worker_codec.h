// A WorkerCodec is a worker's side of compression: what it has yet to send, and its share of the
// workers' common copy. State is by tensor, and is allocated on first use. Each engine has a
// WorkerCodec, and all share that state.
#pragma once

#include <cstddef>
#include <memory>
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

namespace banyan::worker {

class WorkerCodec {
 public:
  // The referenced objects must outlive the codec. It shares the state of `sibling`, if not null.
  WorkerCodec(const compress::Compression& options, const model::Model& model,
              compress::Encoder& encoder, memory::BufferPool& pool, GpuTensors gpus,
              const WorkerCodec* sibling);

  bool enabled() const { return options_.enabled(); }
  // One engine calls these three for all, while none has work.
  void StartRound(const compress::CodecChoice& up, bool exact);
  // In a catch-up round, all that is kept in step with a shard goes back to zeros.
  void StartAfresh();
  // Resumes a round that is being repaired. Returns whether the messages so far must be sent
  // again as they were. Under EF21 a shard may have applied one, or be new, so exact values replace
  // both estimates.
  bool ResumeRound();
  // Returns whether Encode changes this kUp frame, or changes any state because of it.
  bool Compresses(const model::Chunk& chunk, const net::Frame& up) const;

  // Compresses a kUp frame, which has a dense payload.
  absl::Status Encode(const model::Chunk& chunk, net::Frame& frame);
  // Returns a kDown frame's values, dense, for the rest of the round. Every such frame comes
  // through here, wanted or not, so that the common copy stays common.
  absl::StatusOr<memory::Payload> Decode(const model::Chunk& chunk, const net::Frame& frame);

  // The following do the same for a tensor on a GPU, where both take time.
  GpuTensors& gpus() { return gpus_; }
  enum class Handover {
    kDirect,   // The frame can be sent as it is.
    kTaken,    // The frame will come out of GpuTensors::TakeUploaded.
    kEncoded,  // The frame will come out there too, as a message that cannot be made again.
    kTooSoon,
  };
  using Direct = absl::FunctionRef<bool(const memory::Payload&)>;
  absl::StatusOr<Handover> EncodeOnGpu(const model::Chunk& chunk, net::Frame& frame, Direct direct,
                                       absl::Time now);
  // Returns where to receive a kDown frame whose values belong at `place`. The result may be empty.
  memory::Payload PlaceOnGpu(const model::Chunk& chunk, const net::FrameHeader& header,
                             memory::Payload place, Direct direct);
  // `place` is empty where the caller has not named one yet. If it does, DeliverOnGpu follows.
  absl::Status DecodeOnGpu(const model::Chunk& chunk, const net::Frame& frame,
                           memory::Payload place);
  absl::Status DeliverOnGpu(const model::Chunk& chunk, const net::Frame& frame,
                            memory::Payload place);

  // Returns the record of what has come down since the last call.
  compress::RoundRecord TakeRecord() { return std::exchange(record_, {}); }

 private:
  struct State {
    compress::ErrorFeedback upward;
    compress::Estimate common;
  };

  struct Shared {
    compress::LayerSplit split;
    std::vector<State> states;
    bool exact = false;
  };

  bool MovesCommonCopy(const model::Chunk& chunk, const net::FrameHeader& down) const;
  // An exact round is not smoothed.
  compress::Feedback feedback() const {
    return shared_->exact && options_.feedback == compress::Feedback::kEf21Momentum
               ? compress::Feedback::kEf21
               : options_.feedback;
  }
  compress::Outbound OutboundOf(const model::Chunk& chunk, const net::Frame& frame);
  // Checks a kDown frame, and records it.
  absl::StatusOr<net::EncodedChunk> Admit(const model::Chunk& chunk, const net::Frame& frame);

  const compress::Compression options_;
  const model::Model& model_;
  compress::Encoder& encoder_;
  memory::BufferPool& pool_;
  const std::shared_ptr<Shared> shared_;
  compress::RoundRecord record_;
  GpuTensors gpus_;  // The field comes last, since its work refers to the split.
};

}  // namespace banyan::worker
