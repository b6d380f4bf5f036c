// Translates between a job's processes and the planner's nodes.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "planning/planner/demand.h"
#include "planning/planner/network.h"
#include "scheduler/fabric/job_plan.h"

namespace banyan::scheduler {

// A job's trees, and what they take from the network.
struct JobLayout {
  std::vector<double> shares;
  std::vector<std::vector<JobTree>> trees;
  Rate rate;                 // This is the rate of all the trees.
  absl::Duration pull_time;  // A round that only goes down takes this long, if the job is alone.
  // These are the loads for each unit of `rate`, in a round that goes both ways and in one that
  // only goes down.
  std::shared_ptr<const planning::Usage> two_way;
  std::shared_ptr<const planning::Usage> downward;

  const std::shared_ptr<const planning::Usage>& usage(bool upward) const {
    return upward ? two_way : downward;
  }
};

struct LayoutOptions {
  bool upward = true;          // Which kind of round the trees should suit.
  std::vector<double> shares;  // It is empty for a new job.
  uint64_t seed = 0;
  std::span<const Rate> others;  // Other jobs' planned load, by resource. May be empty.
  bool hidden_paths = false;     // It is as in ChooseFlows.
};

// The job as the planner sees it, or an error that names a node that is not a host.
absl::StatusOr<planning::Demand> DemandOf(const planning::Topology& topology,
                                          const JobShape& shape);

// Plans as if the job were alone.
absl::StatusOr<JobLayout> LayOut(const planning::Network& network, const JobShape& shape,
                                 const LayoutOptions& options);

// Whether the two have the same trees, at the same rates but for rounding.
bool SameTrees(const std::vector<std::vector<JobTree>>& a,
               const std::vector<std::vector<JobTree>>& b);

// A scheduler without a topology plans on this: the job's nodes, on equal links to one switch.
planning::Topology SingleSwitch(const JobShape& shape);

}  // namespace banyan::scheduler
