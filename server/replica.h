// A Replica is one copy of a shard's state, which changes only by updates. A shard and its standby
// each have one. It remembers how far the latest round has come, so that the round can be repaired
// or started over with no chunk stepped twice.
//
// It belongs to the home engine. Between a round's kBegin and its kComplete, other engines may
// apply the updates of their own chunks, unless the optimizer runs on a GPU.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/turn_budget.h"
#include "net/wire/round_terms.h"
#include "net/wire/update.h"
#include "proto/job.pb.h"
#include "server/gpu_optimizer.h"
#include "server/shard_codec.h"
#include "server/state/block_store.h"
#include "server/state/state_access.h"
#include "server/state/state_copy.h"
#include "server/workspace.h"

namespace banyan::server {

class Replica {
 public:
  struct Setup {
    std::unique_ptr<BlockStore> store;
    uint64_t rounds = 0;
    bool seeded = false;
    std::unique_ptr<gpu::Lane> gpu;  // The lane is set where the optimizer runs on a GPU.
    net::Progress progress;
    bool lacks_means = false;  // The state comes from a checkpoint that was written in mid-step.
  };
  class Observer {
   public:
    // A round begins from its start, so the last one's results are of no more use.
    virtual void OnFreshRound() = 0;
    // Runs `then` while no other engine works on a chunk.
    virtual absl::Status Alone(GpuOptimizer::Then then) { return then(); }

   protected:
    ~Observer() = default;
  };

  Replica(Setup setup, Workspace home, Observer& observer);

  // The compression and the groups apply from the next catch-up round, which the replica then owes.
  void AwaitCatchUp(const compress::Compression& compression, uint32_t groups = 1);
  absl::Status Apply(const net::Frame& update);
  // Does what Apply does for a kChunk or a kAsk, on any engine.
  absl::Status ApplyToChunk(const net::Frame& update, const Workspace& work);
  bool has_gpu() const { return gpu_ != nullptr; }

  BlockStore& store() { return *store_; }
  const model::Model& model() const { return store_->model(); }
  // These four are for a round that has begun.
  model::ChunkSchedule& schedule() { return *schedule_; }
  ShardCodec& codec() { return *codec_; }
  bool Settled(model::ChunkId id) const { return stages_[id] != Stage::kOpen; }
  bool Answered(model::ChunkId id) const { return stages_[id] == Stage::kAnswered; }
  // These two describe the round that is in the trees, over all tries at it.
  bool rows_stepped() const { return in_latest() && latest_ && latest_->rows_stepped; }
  net::IndexSet full_tables() const {
    return in_latest() && latest_ ? latest_->full_tables : net::IndexSet();
  }

  // Runs `then` once the updates so far have taken effect: at once, unless there is a GPU or many
  // rows are being stepped.
  absl::Status AfterUpdates(GpuOptimizer::Then then);
  // Like AfterUpdates, but the store then has the whole state, which no engine is changing.
  absl::Status AfterGathering(GpuOptimizer::Then then);
  // Returns whether a worker's write still waits for the GPU.
  bool writing() const { return writing_ > 0; }
  bool stepping() const { return stepping_.has_value(); }
  bool idle() const { return !stepping_ && (gpu_ == nullptr || gpu_->idle()); }
  // Returns when to call again.
  absl::StatusOr<absl::Time> Advance(absl::Time now);

  uint64_t rounds() const { return rounds_; }
  const net::Progress& progress() const { return progress_; }
  // Returns the progress after this many rounds, for which IsWithin holds.
  const net::Progress& ProgressAt(uint64_t rounds) const {
    return rounds < rounds_ && latest_ ? latest_->before : progress_;
  }
  // Returns whether the state is exactly what this many rounds leave.
  bool IsAt(uint64_t rounds) const;
  // Returns whether the state is what `round` rounds leave, but for what the next round has done.
  bool IsWithin(uint64_t round) const;
  // Tells the store which chunks this round has stepped so far, for a checkpoint.
  void NoteSteps(uint64_t round);
  void Describe(proto::Position& position) const;
  // Sends the recipient its part of the state, between rounds, as updates that view the store.
  void SendStateTo(const Recipient& to, absl::FunctionRef<void(net::Frame)> send);
  // Returns the payload that completed the last of the caller's rounds.
  std::string_view attendance() const { return attendance_; }

 private:
  enum class Stage : uint8_t { kOpen, kStored, kAnswered };

  // Latest describes the last of the caller's rounds to have begun.
  struct Latest {
    uint64_t round = 0;
    net::RoundTerms terms;
    bool open = true;
    // `stepped` says which chunks any try has stepped, and is empty where none has been.
    std::vector<bool> stepped;
    bool rows_stepped = false;  // Some try has stepped the rows.
    net::IndexSet full_tables;
    net::IndexSet sole_senders;
    net::Progress before;  // Once the round is complete, this has the progress before it.

    bool changed() const { return !stepped.empty() || rows_stepped; }
  };

  bool in_latest() const { return !net::IsCatchUp(wire_round_); }
  absl::Status Begin(uint64_t round, const net::RoundTerms& terms);
  void Complete();
  void GiveUp(uint64_t round);
  absl::Status Write(const memory::Payload& request);
  absl::Status StepHeld(model::ChunkId id, const Workspace& work);
  absl::Status Step(model::ChunkId id, const memory::Payload& gradient, const Workspace& work);
  // Returns false where an earlier try at the round has stepped the chunk.
  bool MarkStepped(std::vector<bool>& stepped, model::ChunkId id);
  absl::Status Assign(const net::Frame& update, const Workspace& work);
  absl::Status BeginStepping();
  // Steps rows until that budget is spent, and after the last runs what has waited for them.
  absl::Status StepRows(TurnBudget& budget);
  absl::Status SendValue(model::ChunkId id, net::ChunkOp op, const Workspace& work);
  absl::Status EmitResult(model::ChunkId id, net::ChunkOp op, memory::Payload dense,
                          const Workspace& work);
  net::Frame ResultFrame(model::ChunkId id, net::ChunkOp op, memory::Payload payload) const;

  const std::unique_ptr<BlockStore> store_;
  const Workspace home_;
  Observer& observer_;
  uint64_t rounds_;
  bool seeded_;
  net::Progress progress_;
  bool lacks_means_;
  uint32_t writing_ = 0;
  compress::Compression compression_;
  uint32_t groups_ = 1;
  bool owes_catch_up_ = false;
  std::unique_ptr<ShardCodec> codec_;

  uint64_t wire_round_ = 0;
  std::vector<kernels::OptimizerSettings> optimizers_;
  std::unique_ptr<model::ChunkSchedule> schedule_;
  std::vector<Stage> stages_;
  std::vector<net::Frame> rows_;  // These updates wait for kStepRows.
  // A Stepping exists from kStepRows until all rows have had their step. The server answers no halt
  // meanwhile, so nobody sees half of it in a position or a checkpoint.
  struct Stepping {
    size_t next = 0;  // This update of `rows_` is the next to be stepped.
    size_t row = 0;   // This row of that update is the next.
    std::vector<GpuOptimizer::Then> waiting;
  };
  std::optional<Stepping> stepping_;
  std::optional<StateIntake> intake_;
  // The mutex guards what several engines note of their chunks: `assigned_`, and the latest round's
  // `stepped` and `sole_senders`.
  std::mutex mutex_;
  bool assigned_ = false;  // A value has been assigned in a round that is not complete.
  std::optional<Latest> latest_;
  std::string attendance_;
  std::unique_ptr<GpuOptimizer> gpu_;  // This is last, since its work refers to the rest.
};

}  // namespace banyan::server
