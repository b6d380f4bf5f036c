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

// A JobLayout has a job's trees, and what they take from the network.
struct JobLayout {
  std::vector<double> shares;
  std::vector<std::vector<JobTree>> trees;
  Rate rate;                 // All the trees together have this rate.
  absl::Duration pull_time;  // A round that only goes down takes this long, if the job is alone.
  // The two usages are the loads for each unit of `rate`, in a round that goes both ways and in one
  // that only goes down.
  std::shared_ptr<const planning::Usage> two_way;
  std::shared_ptr<const planning::Usage> downward;

  const std::shared_ptr<const planning::Usage>& usage(bool upward) const {
    return upward ? two_way : downward;
  }
};

struct LayoutOptions {
  bool upward = true;          // The trees should suit rounds that also go up, and not only pulls.
  std::vector<double> shares;  // A new job has no shares yet.
  uint64_t seed = 0;
  std::span<const Rate> others;  // Other jobs plan this load, by resource. It may be empty.
  bool hidden_paths = false;     // The flag is as in ChooseFlows.
};

// Returns the job as the planner sees it, or an error that names a node that is not a host.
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
