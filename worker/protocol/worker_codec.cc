#include "worker/protocol/worker_codec.h"

#include "base/status.h"

namespace banyan::worker {
namespace {

kernels::DecodeTask TaskFor(const model::Chunk& chunk, const net::FrameHeader& header) {
  return {.count = chunk.count, .type = header.element_type, .codec = header.codec};
}

}  // namespace

WorkerCodec::WorkerCodec(const compress::Compression& options, const model::Model& model,
                         compress::Encoder& encoder, memory::BufferPool& pool, GpuTensors gpus,
                         const WorkerCodec* sibling)
    : options_(options),
      model_(model),
      encoder_(encoder),
      pool_(pool),
      shared_(sibling != nullptr ? sibling->shared_
                                 : std::make_shared<Shared>(compress::LayerSplit(
                                       model.tensors.size(), options.split_by_error))),
      gpus_(std::move(gpus)) {
  if (!options.enabled() || sibling != nullptr) return;
  shared_->states.reserve(model.tensors.size());
  for (const model::TensorSpec& tensor : model.tensors) {
    const uint64_t count = tensor.elements();
    shared_->states.push_back({compress::ErrorFeedback(count), compress::Estimate(count)});
  }
}

void WorkerCodec::StartRound(const compress::CodecChoice& up, bool exact) {
  shared_->exact = exact;
  shared_->split.StartRound(up);
}

void WorkerCodec::StartAfresh() {
  for (size_t tensor = 0; tensor < shared_->states.size(); ++tensor) {
    shared_->states[tensor].upward.ResetEstimate();
    shared_->states[tensor].common = compress::Estimate(model_.tensors[tensor].elements());
  }
  gpus_.StartAfresh();
}

bool WorkerCodec::ResumeRound() {
  if (options_.feedback == compress::Feedback::kResidual) return true;
  shared_->exact = true;
  shared_->split.StartRound({});
  return false;
}

bool WorkerCodec::Compresses(const model::Chunk& chunk, const net::Frame& up) const {
  return options_.Covers(model_.tensors[chunk.tensor]) && up.header.op != net::ChunkOp::kStore &&
         !net::IsAgreedStep(up.header.op);
}

bool WorkerCodec::MovesCommonCopy(const model::Chunk& chunk, const net::FrameHeader& down) const {
  return options_.Covers(model_.tensors[chunk.tensor]) && down.op != net::ChunkOp::kMean;
}

compress::Outbound WorkerCodec::OutboundOf(const model::Chunk& chunk, const net::Frame& frame) {
  return {.values = compress::Message::Dense(frame.header.element_type, frame.payload.data(),
                                             chunk.count),
          .offset = chunk.offset,
          .choice = shared_->split.ChoiceFor(chunk.tensor),
          .seed = net::SeedFor(frame),
          .round = frame.header.round,
          .curve = shared_->split.CurveFor(chunk.tensor)};
}

absl::Status WorkerCodec::Encode(const model::Chunk& chunk, net::Frame& frame) {
  if (!Compresses(chunk, frame)) return absl::OkStatus();
  const compress::Outbound outbound = OutboundOf(chunk, frame);
  State& state = shared_->states[chunk.tensor];
  // A broadcast moves the common copy when it comes back down, as at every other worker.
  BANYAN_ASSIGN_OR_RETURN(const compress::Message message,
                          net::IsAveraged(frame.header.op)
                              ? state.upward.Send(outbound, encoder_, feedback())
                              : state.common.ChangesIn(outbound, encoder_));
  net::SetMessage(frame, message, pool_);
  return absl::OkStatus();
}

absl::StatusOr<net::EncodedChunk> WorkerCodec::Admit(const model::Chunk& chunk,
                                                     const net::Frame& frame) {
  BANYAN_ASSIGN_OR_RETURN(net::EncodedChunk encoded,
                          net::EncodedChunk::Of(frame.header, frame.payload));
  const model::TensorSpec& tensor = model_.tensors[chunk.tensor];
  const compress::Message message = encoded.message;
  const bool covered = options_.Covers(tensor);
  const bool mean = frame.header.op == net::ChunkOp::kMean;
  if (message.type() != tensor.type || message.count() != chunk.count ||
      (!covered && !encoded.dense()) ||
      message.codec() == (mean ? kernels::Codec::kChanges : kernels::Codec::kZeroBlocks)) {
    return net::ProtocolError("a result fits no chunk");
  }
  record_.down_bytes += static_cast<float>(frame.wire_bytes());
  if (covered && net::IsAveraged(frame.header.op)) {
    record_.elements += static_cast<float>(chunk.count);
    record_.dense_bytes += static_cast<float>(message.dense_bytes());
  } else {
    record_.exact_bytes += static_cast<float>(frame.wire_bytes());
  }
  return encoded;
}

absl::StatusOr<memory::Payload> WorkerCodec::Decode(const model::Chunk& chunk,
                                                    const net::Frame& frame) {
  BANYAN_ASSIGN_OR_RETURN(net::EncodedChunk encoded, Admit(chunk, frame));
  const compress::Message message = encoded.message;
  if (MovesCommonCopy(chunk, frame.header)) {
    BANYAN_ASSIGN_OR_RETURN(
        const compress::Message value,
        shared_->states[chunk.tensor].common.Apply(chunk.offset, message, encoder_));
    return net::EncodedChunk::Viewing(value, std::move(encoded.payload)).payload;
  }
  if (encoded.dense()) return std::move(encoded.payload);
  memory::Payload values = pool_.Take(message.dense_bytes());
  encoder_.Decode(message, values.data());
  return values;
}

absl::StatusOr<WorkerCodec::Handover> WorkerCodec::EncodeOnGpu(const model::Chunk& chunk,
                                                               net::Frame& frame, Direct direct,
                                                               absl::Time now) {
  GpuTensors::Encoding encoding;
  if (Compresses(chunk, frame)) {
    BANYAN_ASSIGN_OR_RETURN(encoding,
                            net::IsAveraged(frame.header.op)
                                ? gpus_.WithFeedback(chunk, OutboundOf(chunk, frame), feedback())
                                : gpus_.AsChanges(chunk));
  }
  if (!encoding && direct(frame.payload)) return Handover::kDirect;
  if (!gpus_.StagingOf(chunk.tensor).Upload(frame, encoding, now)) return Handover::kTooSoon;
  return encoding ? Handover::kEncoded : Handover::kTaken;
}

memory::Payload WorkerCodec::PlaceOnGpu(const model::Chunk& chunk, const net::FrameHeader& header,
                                        memory::Payload place, Direct direct) {
  const bool as_it_is = header.codec == kernels::Codec::kDense &&
                        header.payload_bytes == place.size() && !MovesCommonCopy(chunk, header);
  if (as_it_is && direct(place)) return place;
  return gpus_.StagingOf(chunk.tensor).PlaceFor(TaskFor(chunk, header), header.payload_bytes);
}

absl::Status WorkerCodec::DecodeOnGpu(const model::Chunk& chunk, const net::Frame& frame,
                                      memory::Payload place) {
  BANYAN_RETURN_IF_ERROR(Admit(chunk, frame).status());
  kernels::DecodeTask task = TaskFor(chunk, frame.header);
  if (MovesCommonCopy(chunk, frame.header)) {
    BANYAN_ASSIGN_OR_RETURN(task.estimate, gpus_.Common(chunk));
  } else if (place.empty() || frame.payload.extent().gpu != nullptr) {
    return absl::OkStatus();
  }
  gpus_.StagingOf(chunk.tensor).Download(frame.payload, task, std::move(place));
  return absl::OkStatus();
}

absl::Status WorkerCodec::DeliverOnGpu(const model::Chunk& chunk, const net::Frame& frame,
                                       memory::Payload place) {
  gpu::Staging& staging = gpus_.StagingOf(chunk.tensor);
  if (frame.header.codec == kernels::Codec::kDense || !MovesCommonCopy(chunk, frame.header)) {
    staging.Download(frame.payload, TaskFor(chunk, frame.header), std::move(place));
    return absl::OkStatus();
  }
  BANYAN_ASSIGN_OR_RETURN(const std::byte* common, gpus_.Common(chunk));
  staging.CopyOnGpu(common, std::move(place));
  return absl::OkStatus();
}

}  // namespace banyan::worker
