#include "worker/protocol/worker_codec.h"

#include "base/status.h"

namespace banyan {
namespace {

DecodeTask TaskFor(const Chunk& chunk, const Frame& frame) {
  return {.count = chunk.count, .type = frame.header.element_type, .codec = frame.header.codec};
}

}  // namespace

WorkerCodec::WorkerCodec(const Compression& options, const Model& model, Encoder& encoder,
                         BufferPool& pool, GpuTensors gpus)
    : options_(options),
      model_(model),
      encoder_(encoder),
      pool_(pool),
      split_(model.tensors.size(), options.split_by_error),
      gpus_(std::move(gpus)) {
  if (!options.enabled()) return;
  states_.reserve(model.tensors.size());
  for (const TensorSpec& tensor : model.tensors) {
    const uint64_t count = tensor.elements();
    states_.push_back({ErrorFeedback(count), Estimate(count)});
  }
}

void WorkerCodec::StartRound(const CodecChoice& up, bool exact) {
  exact_ = exact;
  split_.StartRound(up);
  record_ = {};
}

void WorkerCodec::StartAfresh() {
  for (size_t tensor = 0; tensor < states_.size(); ++tensor) {
    states_[tensor].upward.ResetEstimate();
    states_[tensor].common = Estimate(model_.tensors[tensor].elements());
  }
  gpus_.StartAfresh();
}

bool WorkerCodec::ResumeRound() {
  if (options_.feedback == Feedback::kResidual) return true;
  exact_ = true;
  split_.StartRound({});
  return false;
}

bool WorkerCodec::Compresses(const Chunk& chunk, const Frame& up) const {
  return options_.Covers(model_.tensors[chunk.tensor]) && up.header.op != ChunkOp::kStore &&
         !IsAgreedStep(up.header.op);
}

bool WorkerCodec::MovesCommonCopy(const Chunk& chunk, const FrameHeader& down) const {
  return options_.Covers(model_.tensors[chunk.tensor]) && down.op != ChunkOp::kMean;
}

Outbound WorkerCodec::OutboundOf(const Chunk& chunk, const Frame& frame) {
  return {.values = Message::Dense(frame.header.element_type, frame.payload.data(), chunk.count),
          .offset = chunk.offset,
          .choice = split_.ChoiceFor(chunk.tensor),
          .seed = SeedFor(frame),
          .round = frame.header.round,
          .curve = split_.CurveFor(chunk.tensor)};
}

absl::Status WorkerCodec::Encode(const Chunk& chunk, Frame& frame) {
  if (!Compresses(chunk, frame)) return absl::OkStatus();
  const Outbound outbound = OutboundOf(chunk, frame);
  State& state = states_[chunk.tensor];
  // A broadcast moves the common copy when it comes back down, as at every other worker.
  BANYAN_ASSIGN_OR_RETURN(const Message message,
                          IsAveraged(frame.header.op)
                              ? state.upward.Send(outbound, encoder_, feedback())
                              : state.common.ChangesIn(outbound, encoder_));
  SetMessage(frame, message, pool_);
  return absl::OkStatus();
}

absl::StatusOr<EncodedChunk> WorkerCodec::Admit(const Chunk& chunk, const Frame& frame) {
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
  return encoded;
}

absl::StatusOr<Payload> WorkerCodec::Decode(const Chunk& chunk, const Frame& frame) {
  BANYAN_ASSIGN_OR_RETURN(EncodedChunk encoded, Admit(chunk, frame));
  const Message message = encoded.message;
  if (MovesCommonCopy(chunk, frame.header)) {
    BANYAN_ASSIGN_OR_RETURN(const Message value,
                            states_[chunk.tensor].common.Apply(chunk.offset, message, encoder_));
    return EncodedChunk::Viewing(value, std::move(encoded.payload)).payload;
  }
  if (encoded.dense()) return std::move(encoded.payload);
  Payload values = pool_.Take(message.dense_bytes());
  encoder_.Decode(message, values.data());
  return values;
}

absl::StatusOr<WorkerCodec::Handover> WorkerCodec::EncodeOnGpu(const Chunk& chunk, Frame& frame,
                                                               Direct direct, absl::Time now) {
  GpuTensors::Encoding encoding;
  if (Compresses(chunk, frame)) {
    BANYAN_ASSIGN_OR_RETURN(encoding,
                            IsAveraged(frame.header.op)
                                ? gpus_.WithFeedback(chunk, OutboundOf(chunk, frame), feedback())
                                : gpus_.AsChanges(chunk));
  }
  if (!encoding && direct(frame.payload)) return Handover::kDirect;
  if (!gpus_.StagingOf(chunk.tensor).Upload(frame, encoding, now)) return Handover::kTooSoon;
  return encoding ? Handover::kEncoded : Handover::kTaken;
}

Payload WorkerCodec::PlaceOnGpu(const Chunk& chunk, const FrameHeader& header, Payload place,
                                Direct direct) {
  const bool as_it_is = header.codec == Codec::kDense && header.payload_bytes == place.size() &&
                        !MovesCommonCopy(chunk, header);
  if (as_it_is && direct(place)) return place;
  return gpus_.StagingOf(chunk.tensor).PlaceFor(header.payload_bytes);
}

absl::Status WorkerCodec::DecodeOnGpu(const Chunk& chunk, const Frame& frame, Payload place) {
  BANYAN_RETURN_IF_ERROR(Admit(chunk, frame).status());
  DecodeTask task = TaskFor(chunk, frame);
  if (MovesCommonCopy(chunk, frame.header)) {
    BANYAN_ASSIGN_OR_RETURN(task.estimate, gpus_.Common(chunk));
  } else if (place.empty() || frame.payload.extent().gpu != nullptr) {
    return absl::OkStatus();
  }
  gpus_.StagingOf(chunk.tensor).Download(frame.payload, task, std::move(place));
  return absl::OkStatus();
}

absl::Status WorkerCodec::DeliverOnGpu(const Chunk& chunk, const Frame& frame, Payload place) {
  gpu::Staging& staging = gpus_.StagingOf(chunk.tensor);
  if (frame.header.codec == Codec::kDense || !MovesCommonCopy(chunk, frame.header)) {
    staging.Download(frame.payload, TaskFor(chunk, frame), std::move(place));
    return absl::OkStatus();
  }
  BANYAN_ASSIGN_OR_RETURN(const std::byte* common, gpus_.Common(chunk));
  staging.CopyOnGpu(common, std::move(place));
  return absl::OkStatus();
}

}  // namespace banyan
