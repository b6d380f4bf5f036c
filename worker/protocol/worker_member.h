// WorkerMember is a worker's protocol logic: it joins, declares, regroups after faults and leaves.
// The first error that no regrouping can mend ends the member and completes every call with it.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <variant>

#include "absl/strings/str_cat.h"
#include "base/wait_notices.h"
#include "net/member/member.h"
#include "worker/protocol/barriers.h"
#include "worker/protocol/call_gate.h"
#include "worker/protocol/declared_job.h"
#include "worker/protocol/detachment.h"

namespace banyan::worker {

class WorkerMember final : public net::Member, private net::TransferClient {
 public:
  // `joined` runs when enough ranks and shards have registered.
  WorkerMember(net::MemberContext context, proto::Registration registration, Completion joined);

  // The caller's requests go through the gate, since one may have to wait for a stream or copies.
  CallGate<WorkerMember>& gate() { return gate_; }
  bool busy() const { return job_ && job_->busy(); }

  // Declare comes first, and the rest after it has completed. Once any has completed as Rewound,
  // all do until the next Declare.
  void Declare(Declaration declaration, Completion done);
  void Add(Call call);
  // Reads the rows as they are, so the caller must first wait for its rounds.
  void LookUp(Lookup lookup);
  void Access(StateCall call);
  void SetOptimizer(uint32_t group, const kernels::OptimizerSettings& settings);
  void SetIntent(net::RoundIntent intent);
  void Follow();
  void SetSamples(float samples);
  void MakeRoundExact();
  void EndRound(Completion done);
  void Barrier(Completion done);
  void Checkpoint(Completion done);
  // Leaves once the rounds that were ended have finished. In mid-round it counts as a death.
  void Stop() override;
  // Drops out at once.
  void Abort();

  // The caller has been waiting for `waited`. Unless data moved meanwhile, the log says why, and
  // after a whole timeout the job fails.
  void CheckStall(absl::Time real, absl::Duration waited);

  bool keeps_checkpoints() const { return rejoin_state_.membership().checkpoints(); }
  const proto::Membership& membership() const { return rejoin_state_.membership(); }
  bool joined_others() const { return rejoin_state_.membership().has_veterans(); }
  // Both return null before Declare, and after an error.
  const RoundQueue* rounds() const { return job_ ? &queue() : nullptr; }
  const ConsistencyPolicy* policy() const { return job_ ? &job_->policy() : nullptr; }
  // Returns the number of the caller's next round, if the caller has waited for its last.
  uint64_t next_round() const;
  RoundMeter& meter() { return meter_; }
  uint64_t job() const { return rejoin_state_.membership().job(); }

 private:
  // The worker must have declared.
  RoundQueue& queue() const { return job_->rounds(); }
  bool AwaitsOnlyCheckpoint() const {
    return !saves_.empty() && !barriers_.waiting() && !has_work();
  }
  proto::ClientMessage StallMessage() const;
  void NoticeWait(absl::Duration idle);
  // A phase says where the worker stands between regroupings. A halt leads from any phase to
  // Halting, the answer to it leads to Halted, and a membership from there to Running. A rewind
  // ends Running too.
  struct Halting {};
  struct Halted {};
  struct Running {
    std::optional<std::string> departure;  // This is set once a leaving worker has closed a tree.
    bool lead_tree_gone = false;
    bool asked_for_trees = false;
  };
  using Phase = std::variant<Halted, Halting, Running>;
  enum class Leaving {
    kNo,
    kWanted,  // The caller has closed, and its last rounds may still be under way.
    kAsked,   // The scheduler lets the worker go once all workers have those rounds.
  };

  void OnMessage(const proto::SchedulerMessage& message, absl::Time now) override;
  absl::Time Advance(absl::Time now) override;
  void OnFinished() override;
  void AddToReport(proto::Report& report) const override;
  // The caller's waits have deadlines of their own.
  bool waits_out_scheduler() const override { return true; }
  void AddRejoinState(proto::Registration& registration) const override;
  void AskAgain() override;
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  void OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) override;

  std::string Label() const override { return absl::StrCat("worker ", rank_, " on ", node()); }
  net::TransferId rounds_transfer() const {
    return {JobId{job()}, net::Purpose::kRound, options_.groups().Of(rank_)};
  }
  void DropOut(const absl::Status& cause);
  void DropTrees();
  void DropCalls(const absl::Status& error);
  void OnMembership(const proto::Membership& membership);
  void OnRewind(std::string_view why);
  void OnDetached();
  void Reattach();
  void OnSaved(const proto::Saved& saved);
  void SendDeclaration() const;
  void SendSave(uint64_t rounds) const;
  void AskForSaves();
  absl::StatusOr<absl::Time> AdvanceCalls(absl::Time now);
  // Returns when to call again.
  absl::Time AnswerHalt(absl::Time now);
  void NoteProgress(absl::Time now);
  void AbandonTrees();
  void AskForTrees();
  void AdvanceLeaving();
  net::Closure Departure() const;
  // A worker that was detached stays so until it has caught up again.
  bool detached() const { return job_ && queue().declared() && !queue().caught_up(); }
  // Returns whether any of the caller's calls has yet to complete.
  bool has_work() const {
    return job_ && (job_->policy().in_round() || queue().has_requests() || busy());
  }

  const Rank rank_;
  const absl::Duration timeout_;
  const net::JobOptions options_;
  absl::Status error_;  // Calls complete with this error while `job_` is null.
  Completion joined_;
  proto::RejoinState rejoin_state_;
  Phase phase_;

  WorkerTrees trees_;

  RoundMeter meter_;
  std::unique_ptr<DeclaredJob> job_;
  std::unique_ptr<Detachment> detachment_;
  Barriers barriers_;
  // Each request has the rounds that its checkpoint must hold.
  std::deque<std::pair<uint64_t, Completion>> saves_;
  std::vector<Completion> later_saves_;  // These requests wait for their rounds to get numbers.
  CallGate<WorkerMember> gate_{*this};

  Leaving leaving_ = Leaving::kNo;

  uint64_t progress_ = 0;
  absl::Time moved_at_ = absl::InfinitePast();
  WaitNotices notices_;
};

}  // namespace banyan::worker
