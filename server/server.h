// A Server is the logic of a `banyan server` process. It serves one job and ends with it, in the
// part that the job's membership gives it: a shard, a shard's standby, or a spare.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "gpu/device.h"
#include "net/member/member.h"
#include "server/checkpointer.h"
#include "server/move.h"
#include "server/server_role.h"

namespace banyan::server {

struct ServerOptions {
  std::string job;
  bool standby = false;
  gpu::Device* gpu = nullptr;  // The device is set where the optimizer runs on a GPU.
  uint64_t memory_bytes = UINT64_MAX;
  CheckpointSettings checkpoints;
  Background background;
  std::function<void(std::string_view)> log = [](std::string_view) {};
  // `keep_feed` starts a subscriber that holds the versions of the job's feed.
  std::function<void()> keep_feed = [] {};
};

class Server final : public net::Member, private net::TransferClient {
 public:
  Server(net::MemberContext context, ServerOptions options);

  // Ends once the round in progress has, and its checkpoint is written.
  void Stop() override;

  // Returns whether the job has given way to another launch, which now waits for servers.
  bool replaced() const { return replaced_; }
  // A process's death releases the lease. A simulated process must release it by hand.
  FolderLease& lease() const { return checkpointer_.lease(); }

 private:
  // A phase says where the server stands between regroupings. A halt leads from any phase to
  // kDoubting or kHalting, the answer to it leads to kIdle, and a plan from there to kRunning.
  enum class Phase {
    kIdle,      // The server has no trees, or has lost one.
    kRunning,   // The server has all the trees of the newest plan.
    kDoubting,  // The server has yet to compare its state with the newest checkpoint.
    kHalting,   // The server has yet to say where it stands.
  };

  void OnMessage(const proto::SchedulerMessage& message, absl::Time now) override;
  absl::Time Advance(absl::Time now) override;
  void OnFinished() override { checkpointer_.Release(); }
  bool waits_out_scheduler() const override;
  void AddRejoinState(proto::Registration& registration) const override;
  void AskAgain() override;
  std::string Label() const override;
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  void OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) override;
  void OnReplicationClosed(const net::TreeKey& stream, const net::Closure& closure);

  absl::Status Handle(const proto::SchedulerMessage& message, absl::Time now);
  void OnHalt(const proto::Halt& halt);
  absl::Status OnMembership(const proto::Start& start);
  absl::Status Serve(uint32_t shard);
  absl::Status StandBy(uint32_t shard);
  absl::Status OnFollow(const proto::Follow& follow);
  absl::Status OnFetch(const proto::Fetch& fetch);
  void OnJobOver();
  // Tells the scheduler if the job is over, or if this server is stopping.
  void AskToLeave();

  void OnClaim(const proto::Claim& claim);
  absl::Status OnLoad(const proto::Load& load);
  absl::Status OnLoaded(uint64_t epoch, absl::StatusOr<Checkpointer::Loaded> loaded);
  // Wraps `next`, so that it is skipped if the claim or load has been overtaken or has failed.
  Checkpointer::Then Step(bool again, std::function<void()> next);
  // Leaves a job that another server may be able to serve.
  void Resign(const absl::Status& cause);
  // Takes the lease or gives it up, as a new membership requires.
  void KeepFolder(bool lead);
  // Gives up a state that is older than the newest checkpoint.
  void Doubt();
  // Returns whether the last membership names this server as a shard of a job with checkpoints.
  bool saves() const;
  // Saves with the other shards and without the scheduler, and then ends with `verdict`.
  void SaveAndEnd(const absl::Status& verdict);
  absl::StatusOr<absl::Time> AdvanceLastSave(absl::Time now);

  // A move that fails leaves the job as it was.
  absl::Status OnGather(const proto::Gather& gather);
  absl::Status OnScatter(const proto::Scatter& scatter);
  void BeginMove(JobId job, uint64_t epoch);
  absl::Status AdvanceMove();
  void CheckMove(const absl::Status& status);
  // Of the server's two states after a move, makes the one with this `since` the shard's.
  void Choose(uint64_t since);

  BlockStore::Options StoreOptions(uint32_t shard,
                                   const google::protobuf::RepeatedField<double>& shares) const;
  absl::StatusOr<std::unique_ptr<ReplicatedShard>> Hold(Replica::Setup setup, uint64_t since);
  void LetGo();
  void LoseTrees();
  // Drops the trees of its rounds, without reporting them as broken.
  void AbandonTrees();
  absl::StatusOr<absl::Time> AdvanceWork(absl::Time now);
  absl::Time AdvanceStop(absl::Time now);
  proto::Position Position() const;
  void SendReady(uint64_t epoch);
  bool halting() const { return phase_ == Phase::kDoubting || phase_ == Phase::kHalting; }
  ReplicatedShard* replicated() const { return role_.replicated(); }
  ShardSession* session() const { return role_.session(); }
  JobId job() const { return JobId{rejoin_state_.membership().job()}; }

  const ServerOptions options_;
  Checkpointer checkpointer_;
  proto::RejoinState rejoin_state_;
  model::Model model_;
  ServerRole role_;
  Phase phase_ = Phase::kIdle;
  // From a move until the next membership, this is the state that the scheduler has not named last.
  std::unique_ptr<ReplicatedShard> other_;
  std::unique_ptr<Move> move_;
  uint64_t orders_ = 0;     // This counts halts, claims and loads. Each overtakes the last.
  bool inspected_ = false;  // The server has checked whether its folder is the job's.
  bool deserted_ = false;   // A worker has left the job for good.

  // A server ends for any of the next four reasons, of which several may hold at once.
  bool replaced_ = false;
  bool job_over_ = false;
  std::optional<absl::Time> stop_due_;  // It was told to stop, and its next turn sets the deadline.
  std::optional<absl::Status> verdict_;  // The job has failed, and the server first tries to save.

  // A shard that can do no more rounds and has no scheduler saves its state together with the other
  // shards. A LastSave exists for as long as that is so, and goes through its stages in order.
  struct LastSave {
    enum class Stage { kWaiting, kWriting, kDone };

    absl::Time since;
    Stage stage = Stage::kWaiting;
    absl::Status result;
  };
  std::shared_ptr<LastSave> last_save_;
};

}  // namespace banyan::server
