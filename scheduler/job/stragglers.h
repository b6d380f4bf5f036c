// In a job whose rounds may skip workers, Stragglers finds those that would hold up the rest: they
// stop answering, or their hops lag. Such a worker is detached from the trees, and gets values by
// unicast until it is tried again.
#pragma once

#include <optional>
#include <string>

#include "absl/container/btree_map.h"
#include "scheduler/job/job_trees.h"

namespace banyan::scheduler {

class Stragglers {
 public:
  Stragglers(JobRecord& job, const JobTrees& trees) : job_(job), trees_(trees) {}

  void OnLagging(const proto::Broken& report, absl::Time now);
  void OnFetch(const Peer& worker, const proto::Fetch& fetch);

  // Returns the workers that it has detached, without whom the job must regroup.
  std::vector<PeerPtr> Advance(absl::Time now);
  absl::Time wake() const { return wake_; }
  // Has the shards send what detached workers have asked for, between the rounds of a running job.
  void ServeFetches();

 private:
  struct Record {
    int unanswered = 0;  // The worker has left so many checks in a row unanswered.
    absl::Duration term;
    absl::Time until = absl::InfinitePast();
    bool recalled = false;
    std::string wanted;  // The worker has asked for these tensors, as an encoded IndexSet.
    bool fetching = false;
  };
  struct Laggard {
    Rank rank;
    uint32_t below;
  };

  // Returns how many more workers the rounds could do without, or less than 0 where they lack some.
  int64_t Slack() const;
  void Detach(Peer& worker, std::string_view why, absl::Time now);
  void Tell(const Peer& worker, bool detached) const;
  void Serve(const Peer& worker, const std::string& tensors);

  JobRecord& job_;
  const JobTrees& trees_;
  absl::btree_map<MemberId, Record> records_;
  std::optional<Laggard> laggard_;
  absl::Time wake_ = absl::InfinitePast();
};

}  // namespace banyan::scheduler
