// A Regrouping is the one procedure by which a job starts, and goes on after any change of its
// members or any fault:
//
//   halt      Every member drops its trees and says how far it has come.
//   load      If a shard is lost and has no standby, the lead claims the checkpoint folder, and all
//             shards take the newest checkpoint.
//   move      If an operator wants other shards, those gather the state from the present ones.
//   announce  Every member is told who takes part, and where to go on.
//   copy      New standbys get their shards' state.
//   launch    The shards get new trees.
//
// A further fault starts it over. The scheduler may die at any step, so every decision rests on
// what the members say, and on nothing that only it remembers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "scheduler/job/decision.h"
#include "scheduler/job/departures.h"
#include "scheduler/job/exclusions.h"
#include "scheduler/job/hop_failures.h"
#include "scheduler/job/job_trees.h"
#include "scheduler/job/resharding.h"
#include "scheduler/job/saves.h"

namespace banyan::scheduler {

class Regrouping {
 public:
  enum class Stage {
    kNotBegun,    // The job's first members have not all come.
    kDue,         // The next Advance halts the members.
    kHalting,     // The job awaits any positions that it lacks, and then decides.
    kWaiting,     // Somebody is missing. An arrival leads back to kHalting.
    kClaiming,    // The lead shard takes the checkpoint folder.
    kLoading,     // The shards read their state. This leads back to kHalting.
    kPreparing,   // The new shards of a move make room.
    kMoving,      // The new shards gather their state. This leads back to kHalting.
    kAnnouncing,  // The members take the new membership.
    kCopying,     // New standbys get their state.
    kRunning,
  };

  // All the arguments outlive the Regrouping.
  Regrouping(JobRecord& job, JobTrees& trees, Saves& saves, HopFailures& hop_failures,
             Departures& departures)
      : job_(job),
        trees_(trees),
        saves_(saves),
        hop_failures_(hop_failures),
        departures_(departures) {}

  // Starts a regrouping, or starts it over.
  void Request();
  // Forgets all that it has learned since the last membership, since members have brought a newer
  // one.
  void Reset();
  // Some members of the recalled membership have not come back, so a newer one may exist.
  void Doubt() { doubted_ = true; }
  // Starts over as Request does, where a move is under way and cannot end.
  void AbortMove(const absl::Status& cause);
  // A member has come or declared, whom the regrouping may be waiting for.
  void OnArrival(absl::Time now);
  // A job that is winding down must then wait for more workers after all.
  void OnRoundWanted() { findings_.round_wanted = true; }
  // All workers are new ones, as after a launcher's restart.
  void OnNewWorkers() { findings_.new_workers = true; }
  void Forget(const Peer& peer) { awaited_.erase(peer.id); }
  void OnAnswer(Peer& from, const proto::ClientMessage& message);
  // A copy has failed, so standbys that still lack their state are not tried again for a while.
  void SetAsideNewStandbys(absl::Time now);
  // Has a worker declare again.
  void Rewind(Peer& worker, std::string_view why);
  void SendMembership(const Peer& peer) const;

  // Returns when to call again. An error ends the job.
  absl::StatusOr<absl::Time> Advance(absl::Time now);

  Resharding& resharding() { return resharding_; }
  const Resharding& resharding() const { return resharding_; }
  // Whether a regrouping between rounds would move the shards' state.
  bool WantsMove() const { return resharding_.wanted() && job_.seeded && !pinned(); }
  const Exclusions& exclusions() const { return exclusions_; }
  // Whether the regrouping waits only for answers that are on their way, just after a survey.
  bool is_prompt() const;
  Stage stage() const { return stage_; }
  // Whether a regrouping between rounds would give a shard a standby.
  bool WantsStandby(absl::Time now) const;
  // Whether all shards have their state, while the regrouping waits.
  bool shards_whole() const { return shards_whole_; }
  // Workers have left, and too few remain for a round. They have trees only to read the state with.
  bool winding_down() const { return winding_down_; }
  uint64_t count() const { return memberships_; }
  // Says whom or what the regrouping waits for. The text may be empty.
  std::string DescribeWait() const;

 private:
  // The next round must keep the chunks of an earlier try.
  bool pinned() const {
    return !job_.membership.terms().empty() && job_.rounds <= job_.membership.round();
  }
  absl::Status Step(absl::Time now);
  void Await(const PeerPtr& peer, proto::SchedulerMessage message);
  void Halt(absl::Time now);
  // Halts the members that have not been halted yet, and returns whether there were any.
  bool HaltTheRest();
  absl::Status OnAllHalted(absl::Time now);
  // Puts standbys in lost shards' places, and rewinds or lets go of the workers that cannot stay.
  void ReviseRoster(absl::Time now);
  absl::Status Take(const NextStep& step, const HaltedJob& halted, absl::Time now);
  absl::Status ReplaceShards(const next::LoadShards& step, const net::IndexSet& ranks,
                             absl::Time now);
  void Load(uint64_t below);
  absl::Status OnAllLoaded(absl::Time now);
  // Returns whether a move has begun.
  bool BeginMove(const HaltedWorkers& workers, const Resumption& resumption);
  void ContinueMove(absl::Time now);
  absl::Status Announce(const HaltedWorkers& workers, const Resumption& resumption, absl::Time now);
  absl::Status Copy();
  absl::Status Wait(const next::Wait& step, absl::Time now);

  JobRecord& job_;
  JobTrees& trees_;
  Saves& saves_;
  HopFailures& hop_failures_;
  Departures& departures_;
  Resharding resharding_{job_, trees_};
  Exclusions exclusions_{job_, hop_failures_};

  Stage stage_ = Stage::kNotBegun;
  bool again_ = false;  // The regrouping starts over once all have answered the halt.
  absl::btree_map<MemberId, PeerPtr> awaited_;
  absl::Time wake_;
  absl::Time arrived_at_ = absl::InfinitePast();
  std::string reason_;
  std::optional<absl::Time> waiting_since_;
  bool shards_whole_ = false;
  bool winding_down_ = false;

  // The following fields hold what has happened since the last membership.
  Findings findings_;
  std::vector<double> shares_;
  bool doubted_ = false;
  std::string checkpoint_;                       // The shards have loaded this path.
  std::vector<std::optional<uint64_t>> loaded_;  // The shards found checkpoints of these rounds.

  std::vector<uint32_t> new_standbys_;
  uint64_t memberships_ = 0;
};

}  // namespace banyan::scheduler
