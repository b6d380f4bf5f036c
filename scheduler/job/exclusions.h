// Keeps members that answer the scheduler and have no data path out of a job that can do without
// them. Each is tried again after a term that doubles.
#pragma once

#include "scheduler/job/hop_failures.h"

namespace banyan::scheduler {

class Exclusions {
 public:
  Exclusions(JobRecord& job, HopFailures& hop_failures) : job_(job), hop_failures_(hop_failures) {}

  // The job's hop failures must have been judged first. Returns the worker that it has just set
  // aside, if any. It also lets in those whose backoff has expired, and all where too few others
  // are left.
  PeerPtr Review(absl::Time now);
  // Sets aside a standby whose copy has failed.
  void SetAside(Peer& standby, absl::Time now) const;

  // Whether a worker that has declared is kept out of the job for now.
  static bool IsAside(const Peer& worker, absl::Time now) {
    return worker.unreachable.aside && !worker.unreachable.backoff.expired(now);
  }
  // Returns when the first of the workers that are set aside may try again.
  absl::Time retry_at() const { return retry_at_; }

 private:
  // `spared` may be null.
  bool HasEnoughWithout(const Peer* spared) const;
  // Returns the words for the log.
  std::string BackOff(Peer& member, absl::Time now) const;

  JobRecord& job_;
  HopFailures& hop_failures_;
  absl::Time retry_at_ = absl::InfiniteFuture();
};

}  // namespace banyan::scheduler
