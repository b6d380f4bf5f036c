// One attempt of one job at the scheduler, from its first member to its end. The scheduler owns it
// and hands it its members' messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "model/model.h"
#include "net/wire/cluster_key.h"
#include "scheduler/fabric/fabric.h"
#include "scheduler/peer.h"
#include "scheduler/roster.h"

namespace banyan {

// What all jobs share. It outlives them.
struct Cluster {
  SchedulerOutlet& outlet;
  Fabric fabric;
  ClusterKey key;
  bool paced = false;
  absl::Duration lease;
  uint64_t window_bytes = 0;
  absl::btree_map<std::string, PeerPtr> relays;  // By node.
};

class Job {
 public:
  Job(Cluster& cluster, JobId id, std::string name)
      : cluster_(cluster), id_(id), name_(std::move(name)) {}

  // An error refuses this peer, and leaves the job as it was.
  absl::Status Add(const PeerPtr& peer);

  void OnMessage(const Peer& from, const proto::ClientMessage& message, absl::Time now);
  // After every member has been asked for a fresh report.
  void OnStall(const Peer& waiter, const proto::Stall& stall);
  void OnAdmission(const Admission& admission);
  // `how` completes "worker 3 on gpu07 ...". Also for relays, which the job may not be using.
  void OnLost(const Peer& peer, std::string_view how);

  // Takes out the shards that hold nothing of this attempt, and so can serve the next.
  std::vector<PeerPtr> TakeIdleShards();

  // Tells every member and relay, and frees all that the job holds. The first cause stands.
  void End(const absl::Status& cause);

  JobId id() const { return id_; }
  const std::string& name() const { return name_; }
  const Roster& roster() const { return roster_; }
  const std::optional<absl::Status>& outcome() const { return outcome_; }
  void Describe(proto::Status::Job& out) const;

 private:
  enum class Stage { kJoining, kDeclaring, kRunning };

  absl::Status OnDeclaration(Rank rank, const proto::Model& declaration);
  absl::Status Start(const Model& model, const proto::Model& declaration);
  absl::Status PublishPlan();
  void OnLeadMessage(const proto::ClientMessage& message, absl::Time now);
  // Lets go of the leaving workers whose rounds everybody has finished.
  void DismissLeavers();
  absl::Status CheckNobodyLeft() const;
  void SendEnded(const Peer& peer, const absl::Status& cause) const;

  Cluster& cluster_;
  const JobId id_;
  const std::string name_;
  Roster roster_;
  Stage stage_ = Stage::kJoining;
  std::optional<absl::Status> outcome_;

  std::optional<std::pair<Rank, Model>> first_declaration_;
  IndexSet declared_;

  uint64_t epoch_ = 0;  // Of the plan that the shards have.
  std::vector<proto::Status::Tree> trees_;
  absl::btree_map<MemberId, PeerPtr> relays_;  // That this plan uses.
  uint32_t lanes_ = 1;
  proto::Reserve request_;  // The latest.
  std::string waiting_reason_;
  uint64_t rounds_ = 0;

  absl::btree_map<Rank, uint64_t> leaving_;  // With the rounds that each has finished.
  IndexSet left_;
};

void DescribeMember(const Peer& peer, proto::Status::Member& out);

}  // namespace banyan
