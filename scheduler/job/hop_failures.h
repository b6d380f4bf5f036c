// HopFailures tracks a job's broken hops: whom to blame for them, how long to wait before new
// trees, and when to stop trying.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "scheduler/job/job_record.h"
#include "scheduler/transfer_plan.h"

namespace banyan::scheduler {

class HopFailures {
 public:
  HopFailures(JobRecord& job, TransferPlan& plan) : job_(job), plan_(plan) {}

  // `first` is true for the report that halts the job.
  void OnBroken(const proto::Broken& broken, bool first, absl::Time now);
  // Forgets the failures, since a round has ended, or a death explains what broke.
  void Clear();
  void OnLaunched(absl::Time now) { launched_at_ = now; }

  absl::Time retry_at() const { return retry_at_; }
  // Sets aside whatever is to blame. Until the relays have had time to answer, returns when to call
  // again. An error means that new trees have been tried for long enough.
  absl::StatusOr<std::optional<absl::Time>> Judge(absl::Time now);

  // After Judge, returns the worker that seems to have no data path, if there is one.
  PeerPtr TakeUnreachable() { return std::exchange(unreachable_, nullptr); }

  // The cause is empty where the last trees have done their work.
  const std::string& cause() const { return cause_; }

 private:
  PeerPtr FindUnreachable(absl::Time now) const;

  JobRecord& job_;
  TransferPlan& plan_;
  int count_ = 0;  // So many sets of trees in a row have broken.
  absl::Time since_;
  absl::Time launched_at_;
  absl::Time retry_at_ = absl::InfinitePast();
  std::string cause_;
  bool cause_is_hop_ = false;
  std::vector<TransferPlan::Hop> dead_hops_;
  PeerPtr unreachable_;
};

}  // namespace banyan::scheduler
