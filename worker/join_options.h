// These functions turn named settings into what a member needs to join.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "net/member/member_options.h"
#include "net/wire/cluster_key.h"
#include "proto/control.pb.h"
#include "worker/settings.h"

namespace banyan::worker {

absl::StatusOr<net::MemberOptions> ReadMemberOptions(const Settings& settings);

// Returns --job, or the job that a launcher's environment names, so that the workers and shards
// that one launcher starts find each other.
std::string ReadJobName(const Settings& settings);
// Reads the token, and the files for TLS.
absl::StatusOr<net::ClusterKey> ReadClusterKey(const Settings& settings);

// The registration is checked as the scheduler will check it, so that a mistake shows before any
// wait.
absl::StatusOr<proto::Registration> ReadWorkerRegistration(const Settings& settings);
// Reads the registration of a subscriber or a publisher of files, which has no launcher's rank.
absl::StatusOr<proto::Registration> ReadSoleRegistration(const Settings& settings);

}  // namespace banyan::worker
