// A copy of what the scheduler knows at one moment, for threads that draw it or export it.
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
    std::vector<JobTree> trees;  // The first ones, where they are very many.
    bool booked = false;         // It is as in JobPlan.
  };

  absl::Time at;
  proto::Status status;
  // It has every member's node. A link of which nothing is known has a rate of 0.
  planning::Topology topology;
  std::vector<LinkTotal> totals;    // These are as in Fabric::Totals.
  std::map<std::string, Job> jobs;  // These are the jobs that have not ended, by name.
};

}  // namespace banyan::scheduler
