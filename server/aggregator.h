// A shard's side of a synchronous round. As soon as a chunk has every worker's contribution it is
// stepped and sent down the tree it came up, while later chunks are still arriving.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "model/chunk_schedule.h"
#include "model/model.h"
#include "net/wire/buffer_pool.h"
#include "net/wire/frame.h"
#include "net/wire/round_terms.h"
#include "server/block_store.h"
#include "server/chunk_mean.h"
#include "server/gpu_optimizer.h"
#include "server/shard_codec.h"

namespace banyan {

class Aggregator {
 public:
  struct Job {
    Model model;
    std::vector<double> shares;
    uint32_t shard = 0;
    uint32_t workers = 0;
    bool deterministic = false;
    Compression compression;
    std::unique_ptr<gpu::Lane> gpu;  // Where the optimizer runs on one.
  };
  using SendDown = std::function<void(uint32_t tree, Frame frame)>;

  Aggregator(Job job, BufferPool& pool, Encoder& encoder, SendDown send_down);

  // The rates of this shard's trees, between rounds.
  void SetTrees(std::vector<Rate> rates);

  // A round that has started already is ignored.
  absl::Status StartRound(uint64_t round, const RoundTerms& terms);

  absl::Status OnUp(uint32_t tree, Frame frame);
  absl::Status OnEnd(uint32_t tree, const Frame& frame);

  // Sends what a GPU has stepped, and returns when to call again.
  absl::StatusOr<absl::Time> Advance(absl::Time now) {
    return gpu_ ? gpu_->Advance(now) : absl::InfiniteFuture();
  }

 private:
  struct ChunkState {
    enum class Stage : uint8_t { kUntouched, kSumming, kStored, kSent };

    Stage stage = Stage::kUntouched;
    ChunkOp op = ChunkOp::kStep;
    Rank first_rank = 0;
    uint32_t up_bytes = 0;  // Of its largest frame, which crossed the busiest hop.
  };
  // One lane of one tree.
  struct LaneState {
    IndexSet ended;
    IndexSet pulls;
    uint64_t up_bytes = 0;
  };

  absl::Status CheckChunk(uint32_t tree, const Frame& frame) const;
  absl::Status Keep(const Frame& frame, const EncodedChunk& value);
  absl::Status Complete(ChunkId id, ChunkMean& mean);
  uint32_t LaneOf(ChunkId id) const { return job_.model.tensors[(*schedule_)[id].tensor].priority; }
  absl::Status FinishLane(uint32_t tree, uint32_t lane);
  absl::Status SendValue(ChunkId id, ChunkOp op);
  absl::Status Compress(ChunkId id, ChunkOp op, Payload dense);
  Frame ResultFrame(ChunkId id, ChunkOp op, Payload payload) const;
  void Send(Frame frame);

  Job job_;
  BufferPool& pool_;
  const SendDown send_down_;
  const std::vector<Block> blocks_;
  BlockStore store_;
  std::unique_ptr<GpuOptimizer> gpu_;
  ShardCodec codec_;
  std::vector<std::vector<Rate>> rates_;     // By shard; only this one's are known.
  std::unique_ptr<ChunkSchedule> schedule_;  // Null from new trees until the next round.

  bool started_ = false;
  uint64_t round_ = 0;
  std::vector<ChunkState> chunks_;
  std::vector<std::array<LaneState, kPriorities>> lanes_;  // By tree.
  absl::flat_hash_map<ChunkId, ChunkMean> summing_;
};

}  // namespace banyan
