// The one procedure by which a job starts, and goes on after any change of its members or any
// fault:
//
//   halt     Every member drops its trees and says how far it has come.
//   load     If a shard is lost and has no standby, the lead claims the checkpoint folder, and all
//            shards take the newest checkpoint.
//   move     If an operator wants other shards, those gather the state from the present ones.
//   charter  Every member is told who takes part, and where to go on.
//   copy     New standbys get their shards' state.
//   launch   The shards get new trees.
//
// A further fault starts it over. The scheduler may die at any step, so every decision rests on
// what the members say, and on nothing that only it remembers.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "scheduler/job/exclusions.h"
#include "scheduler/job/job_trees.h"
#include "scheduler/job/resharding.h"
#include "scheduler/job/resumption.h"
#include "scheduler/job/saves.h"
#include "scheduler/job/troubles.h"

namespace banyan {

class Regrouping {
 public:
  enum class Stage {
    kNotBegun,
    kDue,
    kHalting,
    kWaiting,
    kClaiming,
    kLoading,
    kPreparing,
    kMoving,
    kChartering,
    kCopying,
    kRunning
  };

  // `on_halted` may let workers go, once `job.rounds` is known.
  Regrouping(JobRecord& job, JobTrees& trees, Saves& saves, Troubles& troubles,
             std::function<void()> on_halted)
      : job_(job),
        trees_(trees),
        saves_(saves),
        troubles_(troubles),
        on_halted_(std::move(on_halted)) {}

  // Starts it, or starts it over.
  void Request();
  // Forgets all that it has learned since the last charter, since members have brought a newer one.
  void Reset();
  // Not all of a recalled charter's members have come back, so there may be a newer one.
  void Doubt() { doubted_ = true; }
  // The same as Request, where a move is under way and cannot end.
  void AbortMove(const absl::Status& cause);
  // Somebody has come or declared, whom it may be waiting for.
  void OnArrival(absl::Time now);
  // A job that is winding down must then wait for more workers after all.
  void OnRoundWanted();
  // All workers are new ones, as after a launcher's restart.
  void OnNewCrew() { new_crew_ = true; }
  void Forget(const Peer& peer) { awaited_.erase(peer.id); }
  void OnAnswer(Peer& from, const proto::ClientMessage& message);
  // A copy has failed, so those that have yet to get theirs are not tried again for a while.
  void SetAsideNewStandbys(absl::Time now);
  // Has a worker declare again.
  void Rewind(Peer& worker, std::string_view why);
  void SendCharter(const Peer& peer) const;

  // Returns when to call again. An error ends the job.
  absl::StatusOr<absl::Time> Advance(absl::Time now);

  Resharding& resharding() { return resharding_; }
  const Resharding& resharding() const { return resharding_; }
  // Whether it would move the shards' state, between rounds.
  bool WantsMove() const { return resharding_.wanted() && job_.seeded && !pinned(); }
  const Exclusions& exclusions() const { return exclusions_; }
  // The ranks that have left a job that calls the roll. It needs that many fewer.
  IndexSet Excused() const;
  // Whether it waits only for answers that are on their way, just after a survey.
  bool is_prompt() const;
  Stage stage() const { return stage_; }
  // Whether it would give a shard a standby, between rounds.
  bool WantsStandby(absl::Time now) const;
  // While it waits: whether all shards have their state.
  bool shards_whole() const { return shards_whole_; }
  bool deserted() const { return deserted_; }
  // Workers have left, and too few remain for a round. They have trees only to read the state with.
  bool winding_down() const { return winding_down_; }
  uint64_t count() const { return charters_; }
  // Whom or what it waits for. May be empty.
  std::string DescribeWait() const;

 private:
  struct Workers {
    IndexSet veterans;
    IndexSet ready;  // With the newcomers that have declared.
    IndexSet undeclared;
    std::vector<const proto::Position*> positions;  // The veterans'.
  };

  // The next round must keep the chunks of an earlier try.
  bool pinned() const {
    return !job_.charter.terms().empty() && job_.rounds <= job_.charter.round();
  }
  absl::Status Step(absl::Time now);
  void Await(const PeerPtr& peer, proto::SchedulerMessage message);
  void Halt(absl::Time now);
  // Returns whether any had not been halted yet.
  bool HaltTheRest();
  Workers CountWorkers() const;
  std::optional<Resumption> FindResumption(const Workers& workers) const;
  absl::Status Decide(absl::Time now);
  // Empty where the veterans can go on as they are.
  std::string WhyRewind(const Workers& workers, const Resumption& resumption, bool enough) const;
  absl::Status MendShards(const Workers& workers, absl::Time now);
  void BeginLoad();
  void Load(uint64_t below);
  absl::Status OnAllLoaded(absl::Time now);
  // Returns whether it has begun.
  bool BeginMove(const Workers& workers, const Resumption& resumption);
  void ContinueMove(absl::Time now);
  bool HaveSomeLeft() const { return deserted_ || !job_.roster.leavers().empty(); }
  bool MayWindDown(const Workers& workers, const Resumption& resumption) const;
  // Empty where there are enough.
  std::string DescribeLack(const Workers& workers, absl::Time now);
  absl::Status Charter(const Workers& workers, const Resumption& resumption, absl::Time now);
  absl::Status Copy();
  absl::Status Wait(const std::string& reason, absl::Time now);

  JobRecord& job_;
  JobTrees& trees_;
  Saves& saves_;
  Troubles& troubles_;
  const std::function<void()> on_halted_;
  Resharding resharding_{job_, trees_};
  Exclusions exclusions_{job_, troubles_};

  Stage stage_ = Stage::kNotBegun;
  bool again_ = false;  // Once all have answered the halt.
  absl::btree_map<MemberId, PeerPtr> awaited_;
  absl::Time wake_;
  absl::Time arrived_at_ = absl::InfinitePast();
  std::string reason_;
  std::optional<absl::Time> waiting_since_;
  std::optional<absl::Time> shard_lost_at_;
  bool shards_whole_ = false;
  bool deserted_ = false;
  bool winding_down_ = false;
  bool round_wanted_ = false;  // Since the last charter, by too few workers.

  // Since the last charter:
  std::vector<double> shares_;
  bool reloaded_ = false;
  bool taken_over_ = false;  // By a standby, or by a move.
  bool had_state_ = false;
  bool new_crew_ = false;
  bool doubted_ = false;
  std::string checkpoint_;                       // The path of the one that was loaded.
  std::vector<std::optional<uint64_t>> loaded_;  // The checkpoints that the shards have found.

  std::vector<uint32_t> new_standbys_;
  absl::Time standby_after_ = absl::InfinitePast();
  uint64_t charters_ = 0;
};

}  // namespace banyan
