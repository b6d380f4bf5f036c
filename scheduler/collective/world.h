// A World has the ranks that have joined for collectives, and their groups. A rank keeps its place
// for as long as the world lasts: no other process can know how far its collectives have come.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "scheduler/collective/group.h"

namespace banyan::scheduler {

inline constexpr size_t kMaxGroupsInWorld = 65'536;

class World {
 public:
  // The cluster outlives the world. `first` is the registration of its first rank.
  World(Cluster& cluster, const proto::Registration& first);

  // The name differs from every job's, and from that of another launch's world.
  static std::string NameOf(const proto::Registration& registration);

  absl::Status Add(const PeerPtr& peer);
  void OnLost(const Peer& peer, std::string_view how);
  absl::Status OnRequest(const Peer& peer, const proto::GroupRequest& request, absl::Time now);
  // Returns the group, and makes it due in the next Advance. Returns null for an unknown id.
  Group* Touch(JobId id);

  // Returns when to call again.
  absl::Time Advance(absl::Time now);
  bool empty() const;
  void Describe(proto::Status::Job& out) const;
  // Returns null unless some group has trees for large collectives.
  const JobPlan* FirstPlan() const;

 private:
  struct Entry {
    std::unique_ptr<Group> group;
    absl::Time due = absl::InfinitePast();
  };

  absl::Status Open(JobId id, const proto::GroupRequest::Ready& ready);
  void TouchAll();

  Cluster& cluster_;
  const std::string name_;
  RankStates rank_states_;
  std::map<JobId, Entry> groups_;
  absl::Time due_ = absl::InfinitePast();  // No group is due before this time.
};

}  // namespace banyan::scheduler
