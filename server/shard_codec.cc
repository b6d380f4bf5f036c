#include "server/shard_codec.h"

#include "base/status.h"

namespace banyan::server {

ShardCodec::ShardCodec(const compress::Compression& options, const model::Model& model,
                       std::span<const model::Block> blocks, uint32_t groups, bool behind)
    : options_(options),
      model_(model),
      blocks_(blocks),
      split_(groups * blocks.size(), options.split_by_error) {
  if (!options.enabled()) return;
  states_.reserve(groups * blocks.size());
  for (size_t layer = 0; layer < groups * blocks.size(); ++layer) {
    const uint64_t count = blocks[layer % blocks.size()].count;
    states_.push_back({compress::Estimate(count), compress::ErrorFeedback(count), behind});
  }
}

absl::StatusOr<net::EncodedChunk> ShardCodec::Decode(const model::Chunk& chunk,
                                                     const net::Frame& frame,
                                                     const Workspace& work) {
  BANYAN_ASSIGN_OR_RETURN(net::EncodedChunk encoded,
                          net::EncodedChunk::Of(frame.header, frame.payload));
  const model::TensorSpec& tensor = model_.tensors[chunk.tensor];
  const compress::Message message = encoded.message;
  const net::ChunkOp op = frame.header.op;
  if (encoded.payload.empty() && net::IsAveraged(op)) return encoded;
  const bool covered = options_.Covers(tensor) && !net::IsAgreedStep(op);
  const bool follows = covered && net::IsAveraged(op) && !options_.lets_nodes_merge();
  const bool allowed = message.codec() == kernels::Codec::kChanges ? op == net::ChunkOp::kBroadcast
                       : message.codec() == kernels::Codec::kZeroBlocks
                           ? net::IsAveraged(op) && !follows
                           : net::IsAveraged(op);
  if (message.type() != tensor.type || message.count() != chunk.count ||
      (!encoded.dense() && !(covered && allowed)) || (follows && frame.ranks.size() != 1)) {
    return net::ProtocolError("a chunk does not match its tensor");
  }
  if (!follows && !(covered && op == net::ChunkOp::kBroadcast)) return encoded;

  const model::Block& block = blocks_[chunk.block];
  compress::Estimate& estimate =
      follows ? EstimateOf(chunk.block, frame.ranks.front()) : states_[LayerOf(chunk)].common;
  BANYAN_ASSIGN_OR_RETURN(const compress::Message value,
                          estimate.Apply(chunk.offset - block.offset, message, work.encoder));
  return net::EncodedChunk::Viewing(value, std::move(encoded.payload));
}

compress::Estimate& ShardCodec::EstimateOf(uint32_t block, Rank rank) {
  const std::lock_guard lock(mutex_);
  return estimates_.try_emplace({block, rank}, blocks_[block].count).first->second;
}

bool ShardCodec::CatchesUp(State& state, uint64_t round) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(state.behind, false)) state.exact_in = round;
  return state.exact_in == round;
}

absl::Status ShardCodec::Encode(const model::Chunk& chunk, net::Frame& frame,
                                const Workspace& work) {
  const model::TensorSpec& tensor = model_.tensors[chunk.tensor];
  if (!options_.Covers(tensor)) return absl::OkStatus();
  compress::Outbound outbound{
      .values = compress::Message::Dense(tensor.type, frame.payload.data(), chunk.count),
      .offset = chunk.offset - blocks_[chunk.block].offset,
      .choice = split_.ChoiceFor(LayerOf(chunk)),
      .seed = net::SeedFor(frame),
      .round = frame.header.round,
      .curve = split_.CurveFor(LayerOf(chunk))};
  State& state = states_[LayerOf(chunk)];
  const bool mean = frame.header.op == net::ChunkOp::kMean;
  const bool catches_up = !mean && CatchesUp(state, frame.header.round);
  if (frame.header.op == net::ChunkOp::kStore || catches_up ||
      (!mean && outbound.choice.codec == kernels::Codec::kZeroBlocks)) {
    outbound.choice = {kernels::Codec::kChanges};
  }
  BANYAN_ASSIGN_OR_RETURN(
      const compress::Message message,
      mean ? state.means.Send(outbound, work.encoder) : state.common.Send(outbound, work.encoder));
  net::SetMessage(frame, message, work.pool);
  return absl::OkStatus();
}

}  // namespace banyan::server
