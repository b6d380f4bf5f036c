// A Job is one job at the scheduler, through all its attempts. It decides who may join and leave,
// and when to regroup. The scheduler owns it and hands it its members' messages.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "net/wire/tree_part.h"
#include "scheduler/job/regrouping.h"
#include "scheduler/job/round_history.h"
#include "scheduler/job/stragglers.h"

namespace banyan::scheduler {

inline constexpr size_t kMaxServers = size_t{4} * net::kMaxShards;

class Job {
 public:
  // `founder` is the session that creates the job.
  Job(Cluster& cluster, JobId id, std::string name, MemberId founder);

  // Takes in what a returning member knows, before that member is added. A newer membership than
  // the job has known of counts whenever it comes.
  absl::Status Recall(const proto::RejoinState& rejoin_state, absl::Time now);
  // Whether the worker cannot or must not go on from this job's shards, and so needs a new job.
  bool IsSupersededBy(const proto::Registration& worker) const;
  // Ends the job for such a worker, after a last checkpoint.
  void GiveWayTo(const proto::Registration& worker);
  // An error refuses this peer, and leaves the job as it was.
  absl::Status Add(const PeerPtr& peer, absl::Time now);
  // An error refuses the sender, as in Add.
  absl::Status OnMessage(const PeerPtr& from, const proto::ClientMessage& message, absl::Time now);
  // The scheduler calls OnReport before the report replaces the peer's last one.
  void OnReport(const Peer& from, const proto::Report& report);
  void OnBroken(const proto::Broken& broken, absl::Time now);
  // The scheduler calls OnStall after every member has been asked for a fresh report. `clues`
  // follow the cause in the answer.
  void OnStall(const Peer& waiter, const proto::Stall& stall, std::vector<std::string> clues);
  void OnAdmission(const Admission& admission);
  // `how` completes "worker 3 on gpu07 ...". The peer may be any relay, used by this job or not.
  void OnLost(const Peer& peer, std::string_view how);
  // Unless the request is refused, `asker` gets its answer later.
  absl::Status Reshard(MemberId asker, const proto::Reshard& wish) {
    return regrouping_.resharding().Request(asker, wish);
  }
  // Has a checkpoint written as soon as the round has ended, in a job that keeps them.
  void SaveSoon(absl::Time now) { save_asked_at_ = now; }
  // The scheduler calls Advance after any event, and otherwise at the time that it returns.
  absl::Time Advance(absl::Time now);

  // Has a worker that has declared to another Job declare again.
  void AskToDeclare(Peer& worker) { regrouping_.Rewind(worker, ""); }
  // Takes out the members that this job has no need of, so that they can serve another of its name.
  std::vector<PeerPtr> TakeIdleMembers();

  // Gives up a job with no member left. The members may only be cut off from the scheduler, and be
  // running still.
  void Forget();

  JobId id() const { return job_.id; }
  const std::string& name() const { return job_.name; }
  const Roster& roster() const { return job_.roster; }
  bool assembled() const { return assembled_; }
  bool keeps_checkpoints() const { return job_.membership.checkpoints(); }
  // Whether a checkpoint is being written, or a server waits for its last one.
  bool saving() const;
  // Whether all that is left of the job is to write its last checkpoint.
  bool closing() const { return keeps_checkpoints() && Finished(); }
  const std::optional<absl::Status>& outcome() const { return outcome_; }

  void Describe(proto::Status::Job& out) const;
  const RoundHistory& history() const { return history_; }

 private:
  using Stage = Regrouping::Stage;

  // Tells every member and relay, and frees all that the job holds. The first cause stands.
  void End(const absl::Status& cause);
  // Ends the job as End does, where the shards may be healthy: only the workers go at once, and the
  // shards save.
  void Fail(const absl::Status& cause);
  absl::Status Verdict(const absl::Status& cause) const;

  bool IsOutsider(const Peer& waiter, const proto::Stall& stall) const;
  bool IsNews(const proto::RejoinState& rejoin_state) const;
  bool IsUnrelated(const proto::Registration& worker) const;
  bool may_skip_workers() const;
  bool Has(const Peer& peer) const;
  absl::Status Superseded(uint32_t attempt) const;
  absl::Status AddWorker(const PeerPtr& worker);
  void DismissWorkers(const absl::Status& verdict);
  absl::Status AddServer(const PeerPtr& server);
  // Rewinds a worker that comes back too late to go on where it was.
  void CheckRejoinState(Peer& worker);
  absl::Status OnDeclaration(Peer& worker, const proto::Model& declaration, absl::Time now);
  void OnLeadMessage(const proto::ClientMessage& message, absl::Time now);

  absl::StatusOr<absl::Time> AdvanceSteps(absl::Time now);
  absl::Time AdvanceStragglers(absl::Time now);
  absl::Time AdvanceRecall(absl::Time now);
  absl::Time AdvanceStart(absl::Time now);
  // Advances a job that runs or waits. Returns when to call again.
  absl::StatusOr<absl::Time> AdvanceDuties(absl::Time now);
  absl::Time AdvanceSaves(bool quiet, absl::Time now);
  // Whether one grant may serve several rounds.
  bool GrantMayStand() const;
  // Returns until when a checkpoint that somebody needs before going may wait for the round to end.
  absl::Time DrainDeadline() const;
  // The next two methods are for a job that runs and is between rounds.
  bool WantsRegrouping(absl::Time now) const;
  bool MayHaveUnreachedWorkers() const;
  // Lets draining servers go, but shards only where `saved` is set.
  void DismissDrained(const std::optional<absl::Status>& saved);
  bool Finished() const;
  std::string DescribeStall(const Peer& waiter, const proto::Stall& stall) const;

  JobRecord job_;
  JobTrees trees_{job_};
  Saves saves_{job_};
  HopFailures hop_failures_{job_, trees_.plan()};
  Stragglers stragglers_{job_, trees_};
  Departures departures_{job_};
  Regrouping regrouping_{job_, trees_, saves_, hop_failures_, departures_};
  RoundHistory history_;
  std::optional<absl::Status> outcome_;
  // The next two fields are set while the shards of a job that has failed are saving.
  std::optional<absl::Status> failure_;
  std::optional<absl::Time> failed_at_;

  bool assembled_ = false;
  absl::Time arrived_at_;
  // `recalled_at_` is set while the job waits for the members of a run that is under way.
  std::optional<absl::Time> recalled_at_;
  absl::Time save_asked_at_ = absl::InfiniteFuture();
  Rank declarer_ = 0;
  std::string last_loss_;

  uint64_t proven_membership_ = 0;  // The membership with this count has carried a round.
  bool workers_gone_ = false;       // A shard has seen all workers leave.
};

void DescribeMember(const Peer& peer, proto::Status::Member& out);

}  // namespace banyan::scheduler
