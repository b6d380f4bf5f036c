// The Scheduler authenticates sessions, registers relays and the members of jobs, feeds and worlds,
// watches that they live, and passes reservations to the Fabric. It takes messages and the time in
// and gives messages out, on one thread. All its state is soft, and time in which it did not run
// counts against nobody.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/awake_clock.h"
#include "planning/topology/topology.h"
#include "scheduler/collective/world.h"
#include "scheduler/feed/feed.h"
#include "scheduler/job/job.h"
#include "scheduler/network/wiring.h"
#include "scheduler/overview.h"
#include "scheduler/peer.h"
#include "scheduler/survey.h"

namespace banyan::scheduler {

inline constexpr size_t kMaxJobs = 4096;
inline constexpr size_t kMaxNameBytes = 255;
inline constexpr size_t kMaxSessions = 262'144;
// So many sessions may have yet to prove the token. Past this, the oldest is dropped.
inline constexpr size_t kMaxStrangers = 4096;

class Scheduler {
 public:
  Scheduler(SchedulerOptions options, net::ClusterKey key, SchedulerOutlet& outlet);

  // `id` differs from that of every earlier session, also of earlier schedulers.
  void OnOpened(MemberId id, absl::Time real);
  // Returns whether the client has proved the token. Only then may its session's messages be read.
  bool OnHello(const proto::Hello& hello, absl::Time real);
  void OnMessage(MemberId id, const proto::ClientMessage& message, absl::Time real);
  void OnClosed(MemberId id);

  // A file that fails to load leaves the old topology in force.
  absl::Status Reload();

  // Does all work that is due, and returns when to call again if nothing else happens.
  absl::Time Poll(absl::Time real);

  proto::Status Status() const;
  // `then` runs in a later Poll, once the members have reported afresh.
  void WithOverview(absl::Time real, std::function<void(Overview)> then);
  // Saves all jobs before the scheduler stops. Without a scheduler, shards save only at the end.
  void SaveAll(absl::Time real);
  bool AnyIsSaving() const;

 private:
  struct Arrival {
    PeerPtr peer;
    // `holder` has the peer's place, and had been sent `holders_pings` pings when the peer came.
    MemberId holder{};
    uint64_t holders_pings = 0;
  };

  // Takes the cards and the relays to expect from the topology that the fabric has been given.
  void AdoptFile();
  absl::Status Authenticate(Peer& peer, const proto::Hello& hello);
  absl::Status Register(const PeerPtr& peer, proto::Registration registration, absl::Time now);
  // Admits the member, or leaves it in `lobby_` until its place is free.
  absl::Status Admit(Arrival arrival, absl::Time now);
  void AdmitWaiting(absl::Time now);
  PeerPtr HolderOfPlace(const proto::Registration& registration) const;
  // Has the job of the peer's name give way, if it must. Returns whether the peer must wait.
  bool AwaitsEndOfJob(const Peer& peer);
  absl::Status RegisterRelay(const PeerPtr& relay);
  absl::Status JoinJob(const PeerPtr& peer, absl::Time now);
  absl::Status OnMemberMessage(const PeerPtr& peer, const proto::ClientMessage& message,
                               absl::Time now);
  void OnReport(Peer& peer, const proto::Report& report, absl::Time now);
  void OnOperatorMessage(Peer& peer, const proto::ClientMessage& message, absl::Time now);
  absl::StatusOr<std::string> DescribeNetwork() const;
  std::vector<std::string> NetworkNotes() const;
  absl::Status SetLink(const proto::SetLink& request);
  absl::Status Reshard(const Peer& asker, proto::Reshard wish);
  void Refuse(const PeerPtr& peer, const absl::Status& cause, const proto::Registration& who);
  void Drop(MemberId id, std::string_view how, Peer::Session end = Peer::Session::kClosed);

  // Returns what the scheduler has seen elsewhere that may explain why the job lacks members.
  std::vector<std::string> CluesFor(const Job& job) const;
  void OnCheckup(Peer& doctor, const proto::Checkup& checkup);
  proto::CheckupPaths PathsFrom(const proto::Registration& doctor) const;
  // Returns whether the answer was for a doctor.
  bool PassToDoctor(const proto::Probed& answer);

  std::vector<PeerPtr> PingMembers();
  void WithFreshReports(absl::Time now, std::function<void()> then);
  bool IsQuiet(const Peer& peer, absl::Time now) const;
  void CheckPeers(absl::Time now);
  std::shared_ptr<Job> JobOf(const Peer& peer) const;
  std::shared_ptr<Job> Find(JobId id) const;
  // Has the next Poll advance the job.
  void Touch(const Job& job) { due_[job.id()] = absl::InfinitePast(); }
  // Runs the probes, and judges links.
  absl::Time WatchNetwork(absl::Time now);
  absl::Time AdvanceJobs(absl::Time now);
  void Retire(const std::shared_ptr<Job>& job);

  absl::Status JoinFeed(const PeerPtr& peer);
  absl::Status OnFeedRequest(const Peer& peer, const proto::FeedRequest& request, absl::Time now);
  void LeaveFeed(const Peer& peer);
  // Finds the delivery, and has the next Poll advance its feed.
  Delivery* TouchDelivery(JobId id);
  absl::Time AdvanceFeeds(absl::Time now);

  absl::Status JoinWorld(const PeerPtr& peer);
  // Returns null for a member that is not a rank of a world.
  World* WorldOf(const Peer& peer);
  // Has the next Poll advance the group.
  Group* TouchGroup(JobId id);
  absl::Time AdvanceWorlds(absl::Time now);

  std::vector<std::string> expected_relays_;
  AwakeClock clock_;
  Cluster cluster_;
  Wiring wiring_{cluster_.members};

  absl::btree_map<MemberId, PeerPtr> peers_;
  absl::btree_map<std::string, std::shared_ptr<Job>> jobs_;  // The jobs are keyed by name.
  absl::flat_hash_map<JobId, std::shared_ptr<Job>> jobs_by_id_;
  absl::flat_hash_map<MemberId, JobId> job_ids_;
  absl::flat_hash_map<uint64_t, MemberId> by_identity_;
  absl::btree_set<MemberId> strangers_;
  std::vector<Arrival> lobby_;  // These members wait for their place to be free.
  absl::btree_map<JobId, absl::Time> due_;
  std::deque<std::shared_ptr<Job>> ended_jobs_;
  // The outcomes are kept for members that come back after their job has ended.
  std::deque<std::pair<JobId, absl::Status>> verdicts_;
  struct FeedEntry {
    std::unique_ptr<Feed> feed;
    absl::Time due = absl::InfinitePast();
    MemberId keeper{};  // This server has been asked to subscribe.
  };
  absl::btree_map<std::string, FeedEntry> feeds_;  // The feeds are keyed by name.
  std::map<std::string, World> worlds_;            // The worlds are keyed by name.
  Survey survey_;
  absl::Time check_at_ = absl::InfinitePast();
};

}  // namespace banyan::scheduler
