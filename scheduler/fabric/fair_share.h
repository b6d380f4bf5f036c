// FairShares computes weighted max-min fairness between jobs whose trees are fixed.
#pragma once

#include <span>
#include <vector>

#include "planning/planner/usage.h"

namespace banyan::scheduler {

// Shares that differ by less than this part are the same.
inline constexpr double kRounding = 1e-9;

struct Contender {
  const planning::Usage* usage = nullptr;
  Rate floor;    // All the floors must fit together.
  Rate ceiling;  // The ceiling must fit when the contender is alone.
  double weight = 1;
};

// Returns each contender's rate. From their floors, all rise together, each until it meets its
// ceiling or a full resource. They rise so that their parts of the resources in dispute follow
// their weights: a job that sends eight copies over the bottleneck does not get eight times as much
// of it.
std::vector<Rate> FairShares(std::span<const Contender> contenders, std::span<const Rate> capacity);

}  // namespace banyan::scheduler
