// A shard's side of compression: the estimates that it keeps with its workers, and what it has yet
// to send. State is by group and block, and is taken on first use. Several engines may decode and
// encode different chunks at once.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "compress/feedback.h"
#include "compress/layer_split.h"
#include "compress/options.h"
#include "model/chunk_schedule.h"
#include "net/wire/encoded_chunk.h"
#include "server/workspace.h"

namespace banyan::server {

class ShardCodec {
 public:
  // All that it refers to outlives it. With `behind`, the blocks have values that the common copy
  // lacks, so each is sent exactly the first time.
  ShardCodec(const compress::Compression& options, const model::Model& model,
             std::span<const model::Block> blocks, uint32_t groups, bool behind);

  void StartRound(const compress::CodecChoice& down) { split_.StartRound(down); }

  // What a kUp frame that fits its chunk stands for. It is dense unless it is to be averaged. A
  // broadcast's frame must then go down as it came.
  absl::StatusOr<net::EncodedChunk> Decode(const model::Chunk& chunk, const net::Frame& frame,
                                           const Workspace& work);

  // Compresses any other kDown frame, which has a dense payload.
  absl::Status Encode(const model::Chunk& chunk, net::Frame& frame, const Workspace& work);

 private:
  struct State {
    compress::Estimate common;      // The workers' copy.
    compress::ErrorFeedback means;  // This is the feedback for all-reduces.
    bool behind;
    std::optional<uint64_t> exact_in;  // A round.
  };

  size_t LayerOf(const model::Chunk& chunk) const {
    return chunk.group * blocks_.size() + chunk.block;
  }
  compress::Estimate& EstimateOf(uint32_t block, Rank rank);
  // Whether the block's values go exactly in this round, since the common copy lacks them.
  bool CatchesUp(State& state, uint64_t round);

  const compress::Compression options_;
  const model::Model& model_;
  const std::span<const model::Block> blocks_;
  compress::LayerSplit split_;
  std::mutex mutex_;  // It guards `behind` and `exact_in`, and the keys of `estimates_`.
  std::vector<State> states_;
  // EF21's, by block and worker.
  absl::node_hash_map<std::pair<uint32_t, Rank>, compress::Estimate> estimates_;
};

}  // namespace banyan::server
