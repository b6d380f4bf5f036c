// What a worker may register with. The worker checks before it connects, and the scheduler again.
#pragma once

#include "net/control/job_options.h"
#include "net/wire/index_set.h"
#include "proto/control.pb.h"

namespace banyan::net {

// Returns the worker's options.
absl::StatusOr<JobOptions> ValidateWorker(const proto::Registration& registration);

inline IndexSet RanksOf(const proto::Membership& membership) {
  return IndexSet::Decode(membership.ranks()).value_or(IndexSet());
}

// No checkpoint can say which rows have had a further step.
inline bool CanSaveMidRound(const JobOptions& options, bool has_tables) {
  return !options.deterministic() && !has_tables;
}

}  // namespace banyan::net
