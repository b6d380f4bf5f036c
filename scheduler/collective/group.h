// A Group is the scheduler's side of one group of a world's ranks. It plans and signs the group's
// trees, and books their bandwidth. It knows nothing of the collectives themselves, which the ranks
// take up again on their own whenever they get new trees.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scheduler/transfer_plan.h"

namespace banyan::scheduler {

// A RankState is one rank's place in a world.
struct RankState {
  PeerPtr peer;  // The peer is null until the rank has come, and stays when its session ends.
  std::string how_lost;
  absl::Time gone_at = absl::InfiniteFuture();

  bool connected() const { return peer && peer->connected(); }
  // A rank that has only fallen silent has not gone, since it may wake again.
  bool has_gone() const { return peer && peer->session == Peer::Session::kClosed; }
};

using RankStates = std::vector<RankState>;

class Group {
 public:
  // The cluster, the world's name and its ranks' states outlive the group.
  Group(Cluster& cluster, JobId id, const std::string& world, const RankStates& rank_states,
        const std::vector<Rank>& ranks);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() { plan_.Drop(); }

  absl::Status OnRequest(const Peer& peer, const proto::GroupRequest& request, absl::Time now);
  // A rank of the world has a new session, and may have missed any order.
  void OnBack(Rank rank);
  void OnBroken(const proto::Broken& report, absl::Time now);
  void OnAdmission(const Admission& admission);

  // Returns when to call again.
  absl::Time Advance(absl::Time now);
  // Returns whether the group has ended, and no rank can still ask for it.
  bool forgotten() const;
  // Adds the group's part to the description of its world.
  void Describe(proto::Status::Job& out) const;

 private:
  // A group gathers until all ranks are ready, and then runs until one of them or the scheduler
  // wants new trees. It may end at any time.
  enum class Stage { kGathering, kRunning, kEnded };
  struct Place {
    Rank rank;
    bool ready = false;
    bool has_come = false;   // The rank has asked for the group.
    bool has_ended = false;  // The rank has said that the group has ended.
  };

  void OnReady(Place& place, const proto::GroupRequest& request, absl::Time now);
  void OnReserve(uint64_t bytes, absl::Time now);
  void Halt();
  void End(const absl::Status& why);
  void Release(absl::Time now);

  absl::Time Gather(absl::Time now);
  // Ends the group for a rank that has been gone for too long, or returns when to look again.
  absl::Time WatchRanks(absl::Time now);
  absl::Status Plan();
  absl::Status Launch();
  PlanSettings Settings() const;
  uint64_t Roster() const;
  std::string Diagnose() const;

  Peer& PeerAt(size_t place) const { return *rank_states_[places_[place].rank].peer; }
  TransferPlan::MemberAt Members() const;
  std::vector<PeerPtr> Peers() const;
  void Tell(const Place& place, proto::GroupOrder order) const;
  void TellEnd(const Place& place) const;

  Cluster& cluster_;
  const JobId id_;
  const std::string& world_;
  const RankStates& rank_states_;
  std::vector<Place> places_;
  TransferPlan plan_;

  Stage stage_ = Stage::kGathering;
  absl::Status outcome_;
  uint64_t epoch_ = 0;
  uint64_t roster_ = 0;  // The ranks have had trees for this value of Roster().
  uint64_t faults_ = 0;
  std::string wait_reason_;
  absl::Time not_before_ = absl::InfinitePast();  // Reports of a fault have time to come.
  ProbeWait probe_wait_;

  uint64_t planned_bytes_ = 0;  // The size is 0 until a large collective has come.
  bool plans_anew_ = false;     // Otherwise new trees are those of the fabric's present plan.
  std::optional<uint64_t> signed_plan_;
  absl::Duration signed_round_trip_;
  bool reserved_ = false;
  std::vector<proto::Status::Tree> trees_;
};

}  // namespace banyan::scheduler
