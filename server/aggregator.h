// An Aggregator is a shard's side of a round, on one engine. As soon as a chunk has every worker's
// contribution it becomes an update, while later chunks are still arriving. An aggregator lasts
// from one regrouping to the next, so sums that are incomplete at a fault are dropped whole.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "memory/ring_queue.h"
#include "server/chunk_mean.h"
#include "server/replica.h"
#include "server/row_sums.h"
#include "server/shard_trees.h"

namespace banyan::server {

class Aggregator {
 public:
  class Outlet {
   public:
    virtual absl::Status Apply(net::Frame update) = 0;
    // Runs `then` once the updates so far have taken effect.
    virtual absl::Status AfterUpdates(GpuOptimizer::Then then) = 0;
    // Sends the frame after the lane's results.
    virtual absl::Status Finish(uint32_t tree, net::Frame finish) = 0;

   protected:
    ~Outlet() = default;
  };

  Aggregator(Replica& replica, const ShardTrees& all_trees, bool deterministic,
             const Workspace& work, Outlet& outlet);

  // Takes this engine's trees, in order, between rounds.
  void SetTrees(std::vector<uint32_t> trees);
  const std::vector<uint32_t>& trees() const { return trees_; }
  // Returns whether the round has yet to start here.
  bool Awaits(uint64_t round) const { return round > round_; }
  // Starts a round that the replica has begun, and whose chunks have been dealt to the trees.
  void Start(uint64_t round, net::Participants participants);

  absl::Status OnUp(uint32_t tree, net::Frame frame);
  absl::Status OnEnd(uint32_t tree, const net::Frame& frame);
  // Does what the workers' ends have made possible, until the turn's budget is spent.
  absl::Status Advance();
  bool idle() const { return chores_.empty() && !merging_; }

 private:
  struct ChunkState {
    bool touched = false;
    net::ChunkOp op = net::ChunkOp::kStep;
    // The first frame's sender lies between these two ranks.
    Rank first_rank = 0;
    Rank last_rank = 0;
    uint32_t up_bytes = 0;  // The chunk's largest frame, from the busiest hop, had this size.
  };
  // A LaneState tracks one lane of one tree.
  struct LaneState {
    net::IndexSet ended;
    net::IndexSet pulls;
    // Stores wait until all workers have ended the round, so an unended round leaves no trace.
    std::vector<net::Frame> stores;
    uint64_t up_bytes = 0;
    bool sweep_due = false;
  };
  // One worker's end may complete every chunk of the model, so what follows from it is queued.
  struct Chore {
    enum class Kind : uint8_t {
      kSweep,   // Queues a kSettle for each of the lane's open sums, and after the last end a
                // kKeep for each of its stores, and a kClose.
      kSettle,  // Completes a chunk, if only workers that have ended are missing from it.
      kKeep,    // Applies one of the lane's stores.
      kClose,   // Begins the merge of rows, or queues the two below.
      kAsk,     // Sends a chunk that is pulled and was not pushed.
      kFinish,
    };
    Kind kind = Kind::kSweep;
    uint32_t tree = 0;
    uint32_t lane = 0;
    model::ChunkId chunk = 0;
  };

  const model::ChunkSchedule& schedule() const { return replica_.schedule(); }
  uint32_t LaneOf(model::ChunkId id) const {
    return replica_.model().tensors[schedule()[id].tensor].priority;
  }
  bool IsForRows(uint32_t lane) const {
    return replica_.model().has_request_lane() && lane + 1 == lane_count_;
  }
  bool BelongsTo(model::ChunkId id, uint32_t tree, uint32_t lane) const;
  absl::Status CheckChunk(uint32_t tree, const net::Frame& frame) const;
  absl::Status Complete(model::ChunkId id, ChunkMean& mean);
  absl::Status Do(const Chore& chore);
  void Sweep(uint32_t tree, uint32_t lane);
  absl::Status Close(uint32_t tree, uint32_t lane);
  void AskForPulled(uint32_t tree, uint32_t lane);
  absl::Status MergeRows();
  absl::Status FinishRows();
  absl::Status Finish(uint32_t tree, uint32_t lane, memory::Payload full_tables);

  Replica& replica_;
  const ShardTrees& all_trees_;
  const bool deterministic_;
  const uint32_t lane_count_ = replica_.model().lanes();
  const Workspace& work_;
  Outlet& outlet_;
  std::vector<uint32_t> trees_;
  bool started_ = false;  // The current trees have had a round's terms.
  std::optional<uint64_t> round_;
  net::Participants participants_;
  std::vector<ChunkState> chunks_;
  std::vector<std::array<LaneState, model::kMaxLanes>> lanes_;  // The index is the tree.
  size_t open_row_lanes_ = 0;
  memory::RingQueue<Chore> chores_;
  absl::flat_hash_map<model::ChunkId, ChunkMean> summing_;
  RowSums rows_{replica_.model(), work_.pool};
  bool merging_ = false;
};

}  // namespace banyan::server
