// What a worker may register with. The worker checks before it connects, and the scheduler again.
#pragma once

#include <algorithm>

#include "net/control/job_options.h"
#include "net/wire/dial_target.h"
#include "net/wire/index_set.h"
#include "net/wire/stripes.h"
#include "proto/control.pb.h"

namespace banyan::net {

// Returns the worker's options.
absl::StatusOr<JobOptions> ValidateWorker(const proto::Registration& registration);

// Returns an id that is the same for the ranks that one launch joins under one name, and no others.
uint64_t WorldOf(const proto::Registration& registration);

inline IndexSet RanksOf(const proto::Membership& membership) {
  return IndexSet::Decode(membership.ranks()).value_or(IndexSet());
}

inline Stripes StripesOf(const proto::Membership& membership) {
  return {std::clamp(membership.stripes(), 1U, kMaxEngines)};
}

// No checkpoint can say which rows have had a further step.
inline bool CanSaveMidRound(const JobOptions& options, bool has_tables) {
  return !options.deterministic() && !has_tables;
}

}  // namespace banyan::net
