// An Overview copies what the scheduler knows at one moment, for threads that draw or export it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "proto/control.pb.h"
#include "scheduler/fabric/fabric.h"
#include "scheduler/job/round_history.h"

namespace banyan::scheduler {

struct Overview {
  struct Job {
    RoundHistory history;
    std::vector<JobTree> trees;  // Of very many trees, only the first are kept.
    bool booked = false;         // The flag is as in JobPlan.
  };

  absl::Time at;
  proto::Status status;
  // The topology has every member's node. A link of which nothing is known has a rate of 0.
  planning::Topology topology;
  std::vector<LinkTotal> totals;    // The totals are as in Fabric::Totals.
  std::map<std::string, Job> jobs;  // The jobs that have not ended are keyed by name.
};

// Returns null where the job names no slowest worker.
inline const proto::Status::Member* SlowestWorker(const proto::Status::Job& job) {
  if (!job.has_slowest_rank()) return nullptr;
  for (const proto::Status::Member& member : job.members()) {
    if (member.role() == proto::ROLE_WORKER && member.index() == job.slowest_rank()) return &member;
  }
  return nullptr;
}

}  // namespace banyan::scheduler
