#include "worker/protocol/worker_codec.h"

#include "base/status.h"

namespace banyan {

WorkerCodec::WorkerCodec(const Compression& options, const Model& model, Encoder& encoder,
                         BufferPool& pool)
    : options_(options),
      model_(model),
      encoder_(encoder),
      pool_(pool),
      split_(model.tensors.size(), options.split_by_error) {
  if (!options.enabled()) return;
  states_.reserve(model.tensors.size());
  for (const TensorSpec& tensor : model.tensors) {
    const uint64_t count = tensor.elements();
    states_.push_back({Residual(count), Momentum(count), Estimate(count), Estimate(count)});
  }
}

void WorkerCodec::StartRound(const CodecChoice& up, bool exact) {
  exact_ = exact;
  split_.StartRound(up);
  record_ = {};
}

absl::Status WorkerCodec::Encode(const Chunk& chunk, Frame& frame) {
  const TensorSpec& tensor = model_.tensors[chunk.tensor];
  if (!options_.Covers(tensor) || frame.header.op == ChunkOp::kStore) return absl::OkStatus();
  const Outbound outbound{.values = Message::Dense(tensor.type, frame.payload.data(), chunk.count),
                          .offset = chunk.offset,
                          .choice = split_.ChoiceFor(chunk.tensor),
                          .seed = SeedFor(frame),
                          .round = frame.header.round,
                          .curve = split_.CurveFor(chunk.tensor)};
  State& state = states_[chunk.tensor];
  // A broadcast moves the common copy when it comes back down, as at every other worker.
  BANYAN_ASSIGN_OR_RETURN(const Message message, IsAveraged(frame.header.op)
                                                     ? WithFeedback(state, outbound)
                                                     : state.common.ChangesIn(outbound, encoder_));
  SetMessage(frame, message, pool_);
  return absl::OkStatus();
}

absl::StatusOr<Message> WorkerCodec::WithFeedback(State& state, Outbound chunk) {
  if (options_.feedback == Feedback::kResidual) return state.residual.Send(chunk, encoder_);
  if (options_.feedback == Feedback::kEf21Momentum && !exact_) {
    if (smoothed_.size() < chunk.values.dense_bytes()) smoothed_.resize(chunk.values.dense_bytes());
    BANYAN_ASSIGN_OR_RETURN(chunk.values,
                            state.momentum.Smooth(chunk.offset, chunk.values, smoothed_.data()));
  }
  return state.estimate.Send(chunk, encoder_);
}

absl::StatusOr<Payload> WorkerCodec::Decode(const Chunk& chunk, const Frame& frame) {
  BANYAN_ASSIGN_OR_RETURN(EncodedChunk encoded, EncodedChunk::Of(frame.header, frame.payload));
  const TensorSpec& tensor = model_.tensors[chunk.tensor];
  const Message message = encoded.message;
  const bool covered = options_.Covers(tensor);
  const bool mean = frame.header.op == ChunkOp::kMean;
  if (message.type() != tensor.type || message.count() != chunk.count ||
      (!covered && !encoded.dense()) ||
      message.codec() == (mean ? Codec::kChanges : Codec::kZeroBlocks)) {
    return ProtocolError("a result fits no chunk");
  }
  record_.down_bytes += static_cast<float>(frame.wire_bytes());
  if (covered && IsAveraged(frame.header.op)) {
    record_.elements += static_cast<float>(chunk.count);
    record_.dense_bytes += static_cast<float>(message.dense_bytes());
  } else {
    record_.exact_bytes += static_cast<float>(frame.wire_bytes());
  }

  if (covered && !mean) {
    BANYAN_ASSIGN_OR_RETURN(const Message value,
                            states_[chunk.tensor].common.Apply(chunk.offset, message, encoder_));
    return EncodedChunk::Viewing(value, std::move(encoded.payload)).payload;
  }
  if (encoded.dense()) return std::move(encoded.payload);
  Payload values = pool_.Take(message.dense_bytes());
  encoder_.Decode(message, values.data());
  return values;
}

}  // namespace banyan
