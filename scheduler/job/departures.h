// Departures tracks the workers that leave a job in good order: when each may go, and what the job
// can still do without them. The Job owns it.
#pragma once

#include "absl/container/btree_map.h"
#include "scheduler/job/job_record.h"

namespace banyan::scheduler {

class Departures {
 public:
  explicit Departures(JobRecord& job) : job_(job) {}

  // The worker has finished this many rounds, and asks to go.
  void OnLeave(Peer& worker, uint64_t rounds);
  // The worker is gone, though nobody has let it go.
  void OnLost(const Peer& worker) { leaving_.erase(worker.rank()); }
  void OnWorkersDismissed() { leaving_.clear(); }
  // Lets go of the leaving workers whose rounds everybody has finished. A worker forwards for
  // others, so it must not go sooner.
  void DismissLeavers();

  // Takes note of what a halted job's members say of workers that left under an earlier scheduler.
  void Recall(uint64_t round);
  void ForgetRecalled() { recalled_ = false; }

  // Whether any worker has left or has asked to, under this scheduler.
  bool begun() const { return !leaving_.empty() || !job_.roster.leavers().empty(); }
  // Whether any worker has left, under this scheduler or an earlier one.
  bool any() const { return recalled_ || !job_.roster.leavers().empty(); }
  // Whether a job that has no worker left has done all its rounds.
  bool AllRoundsDone() const;
  // Returns the ranks that have left a job whose rounds need only a quorum. It needs so many fewer.
  net::IndexSet Excused() const;
  // Whether so many have left that no round can follow.
  bool Deserted() const;
  // Returns the error of a deserted job whose other workers want to go on.
  absl::Status Desertion() const;

 private:
  JobRecord& job_;
  // Each leaving rank maps to the rounds that it has finished.
  absl::btree_map<Rank, uint64_t> leaving_;
  uint64_t left_after_rounds_ = 0;
  bool recalled_ = false;
};

}  // namespace banyan::scheduler
