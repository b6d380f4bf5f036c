// A shard's side of a round. As soon as a chunk has every worker's contribution it
// becomes an update, while later chunks are still arriving. An aggregator lasts from one regrouping
// to the next, so sums that are incomplete at a fault are dropped whole.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/chunk_mean.h"
#include "server/replica.h"
#include "server/row_sums.h"

namespace banyan {

class Aggregator {
 public:
  class Outlet {
   public:
    // To the replica, at once.
    virtual absl::Status Apply(Frame update) = 0;
    // After the lane's results.
    virtual void Finish(uint32_t tree, Frame finish) = 0;

   protected:
    ~Outlet() = default;
  };

  Aggregator(Replica& replica, IndexSet ranks, bool deterministic, BufferPool& pool,
             Outlet& outlet);

  // The rates of this shard's trees, between rounds.
  void SetTrees(std::vector<Rate> rates);
  // Whether these trees have had a round's terms.
  bool started() const { return striped_for_.has_value(); }
  // A round that has started already is ignored.
  absl::Status OnStart(const Frame& start);
  absl::Status OnUp(uint32_t tree, Frame frame);
  absl::Status OnEnd(uint32_t tree, const Frame& frame);
  // Goes on with the merge of a round's rows. Returns whether there is more to do.
  absl::StatusOr<bool> Advance();

 private:
  struct ChunkState {
    bool touched = false;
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

  const ChunkSchedule& schedule() const { return replica_.schedule(); }
  uint32_t LaneOf(ChunkId id) const {
    return replica_.model().tensors[schedule()[id].tensor].priority;
  }
  bool IsForRows(uint32_t lane) const {
    return replica_.model().has_request_lane() && lane + 1 == lane_count_;
  }
  bool BelongsTo(ChunkId id, uint32_t tree, uint32_t lane) const;
  absl::Status CheckChunk(uint32_t tree, const Frame& frame) const;
  absl::Status Complete(ChunkId id, ChunkMean& mean);
  absl::Status FinishLane(uint32_t tree, uint32_t lane);
  absl::Status BeginMerge();
  absl::Status FinishRows();
  absl::Status Finish(uint32_t tree, uint32_t lane, Payload full_tables);

  Replica& replica_;
  const uint32_t shard_;
  const IndexSet ranks_;
  const bool deterministic_;
  const uint32_t lane_count_ = replica_.model().lanes();
  BufferPool& pool_;
  Outlet& outlet_;
  std::vector<std::vector<Rate>> rates_;  // By shard; only this one's are known.
  std::optional<ChunkSizes> striped_for_;

  std::optional<uint64_t> round_;
  Roll roll_;
  std::vector<ChunkState> chunks_;
  std::vector<std::array<LaneState, kMaxLanes>> lanes_;  // By tree.
  size_t open_lanes_ = 0;
  absl::flat_hash_map<ChunkId, ChunkMean> summing_;
  RowSums rows_{replica_.model(), pool_};
  bool merging_ = false;
};

}  // namespace banyan
