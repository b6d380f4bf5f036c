#include "server/shard_codec.h"

#include "base/status.h"

namespace banyan {

ShardCodec::ShardCodec(const Compression& options, const Model& model,
                       std::span<const Block> blocks, Encoder& encoder, BufferPool& pool,
                       bool behind)
    : options_(options),
      model_(model),
      blocks_(blocks),
      encoder_(encoder),
      pool_(pool),
      split_(blocks.size(), options.split_by_error) {
  if (!options.enabled()) return;
  states_.reserve(blocks.size());
  for (const Block& block : blocks)
    states_.push_back({Estimate(block.count), ErrorFeedback(block.count), behind});
}

absl::StatusOr<EncodedChunk> ShardCodec::Decode(const Chunk& chunk, const Frame& frame) {
  BANYAN_ASSIGN_OR_RETURN(EncodedChunk encoded, EncodedChunk::Of(frame.header, frame.payload));
  const TensorSpec& tensor = model_.tensors[chunk.tensor];
  const Message message = encoded.message;
  const ChunkOp op = frame.header.op;
  if (encoded.payload.empty() && IsAveraged(op)) return encoded;
  const bool covered = options_.Covers(tensor) && !IsAgreedStep(op);
  const bool follows = covered && IsAveraged(op) && !options_.lets_nodes_merge();
  const bool allowed = message.codec() == Codec::kChanges      ? op == ChunkOp::kBroadcast
                       : message.codec() == Codec::kZeroBlocks ? IsAveraged(op) && !follows
                                                               : IsAveraged(op);
  if (message.type() != tensor.type || message.count() != chunk.count ||
      (!encoded.dense() && !(covered && allowed)) || (follows && frame.ranks.size() != 1)) {
    return ProtocolError("a chunk does not match its tensor");
  }
  if (!follows && !(covered && op == ChunkOp::kBroadcast)) return encoded;

  const Block& block = blocks_[chunk.block];
  Estimate& estimate =
      follows
          ? estimates_.try_emplace({chunk.block, frame.ranks.front()}, block.count).first->second
          : states_[chunk.block].common;
  BANYAN_ASSIGN_OR_RETURN(const Message value,
                          estimate.Apply(chunk.offset - block.offset, message, encoder_));
  return EncodedChunk::Viewing(value, std::move(encoded.payload));
}

absl::Status ShardCodec::Encode(const Chunk& chunk, Frame& frame) {
  const TensorSpec& tensor = model_.tensors[chunk.tensor];
  if (!options_.Covers(tensor)) return absl::OkStatus();
  Outbound outbound{.values = Message::Dense(tensor.type, frame.payload.data(), chunk.count),
                    .offset = chunk.offset - blocks_[chunk.block].offset,
                    .choice = split_.ChoiceFor(chunk.block),
                    .seed = SeedFor(frame),
                    .round = frame.header.round,
                    .curve = split_.CurveFor(chunk.block)};
  State& state = states_[chunk.block];
  const bool mean = frame.header.op == ChunkOp::kMean;
  if (!mean && std::exchange(state.behind, false)) state.exact_in = frame.header.round;
  if (frame.header.op == ChunkOp::kStore ||
      (!mean &&
       (outbound.choice.codec == Codec::kZeroBlocks || state.exact_in == frame.header.round))) {
    outbound.choice = {Codec::kChanges};
  }
  BANYAN_ASSIGN_OR_RETURN(const Message message, mean ? state.means.Send(outbound, encoder_)
                                                      : state.common.Send(outbound, encoder_));
  SetMessage(frame, message, pool_);
  return absl::OkStatus();
}

}  // namespace banyan
