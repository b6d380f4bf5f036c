// A ShardCodec is a shard's side of compression: the estimates that it keeps with its workers, and
// what it has yet to send. State is by group and block, and is allocated on first use. Several
// engines may decode and encode different chunks at once.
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
  // The model and the blocks must outlive the codec. With `behind`, the blocks have values that the
  // workers' common copy lacks, so each is sent exactly the first time.
  ShardCodec(const compress::Compression& options, const model::Model& model,
             std::span<const model::Block> blocks, uint32_t groups, bool behind);

  void StartRound(const compress::CodecChoice& down) { split_.StartRound(down); }

  // Returns the values of a kUp frame that fits its chunk. They are dense unless they are to be
  // averaged. A broadcast's frame must then go down as it came.
  absl::StatusOr<net::EncodedChunk> Decode(const model::Chunk& chunk, const net::Frame& frame,
                                           const Workspace& work);

  // Compresses any other kDown frame, which has a dense payload.
  absl::Status Encode(const model::Chunk& chunk, net::Frame& frame, const Workspace& work);

 private:
  struct State {
    compress::Estimate common;      // Every worker holds this same estimate.
    compress::ErrorFeedback means;  // This feedback is for all-reduces.
    bool behind;
    std::optional<uint64_t> exact_in;  // The values go exactly in this round, to catch workers up.
  };

  size_t LayerOf(const model::Chunk& chunk) const {
    return chunk.group * blocks_.size() + chunk.block;
  }
  compress::Estimate& EstimateOf(uint32_t block, Rank rank);
  // Returns whether the block's values go exactly in this round, since the common copy lacks them.
  bool CatchesUp(State& state, uint64_t round);

  const compress::Compression options_;
  const model::Model& model_;
  const std::span<const model::Block> blocks_;
  compress::LayerSplit split_;
  std::mutex mutex_;  // This guards `behind` and `exact_in`, and the keys of `estimates_`.
  std::vector<State> states_;
  // EF21 keeps an estimate for each block and worker.
  absl::node_hash_map<std::pair<uint32_t, Rank>, compress::Estimate> estimates_;
};

}  // namespace banyan::server
