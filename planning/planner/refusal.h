// The errors here say why a demand cannot be met, and name the host or link at fault.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "planning/planner/cut_bound.h"
#include "planning/planner/network.h"

namespace banyan::planning {

absl::Status Unreachable(const Network& network, NodeId source, NodeId receiver);

// No plan at all could carry `wanted`. A rate of 0 stands for "anything".
absl::Status CutTooThin(const Network& network, const Cut& cut, Rate wanted);

// The best trees that were found stop short of `wanted`.
absl::Status BottleneckFull(const Network& network, const Headroom& headroom, Rate wanted);

}  // namespace banyan::planning
