// PlanTrees is the planner's entry point. It finds a demand's trees and rates, deterministically.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "planning/planner/demand.h"
#include "planning/planner/network.h"
#include "planning/planner/tree.h"

namespace banyan::planning {

// One source gets at most this many trees. Each further source adds one.
inline constexpr size_t kMaxTrees = 16;

// A demand gets this rate if it uses no link, because all its processes are on one node.
inline constexpr Rate kLocalRate = Rate::Gbps(1000);

struct Plan {
  // The trees are in order of source, with at least one each: a source whose share is 0 gets a
  // token rate.
  Packing trees;
  std::vector<double> shares;
};

// The trees fit in `available`. `others` is load that they should keep clear of where that costs no
// rate, and may be empty. Both are indexed by resource.
//
// The error is FailedPrecondition, naming the host, for a receiver with no path; and
// ResourceExhausted, naming the link, if there is no room or less than the demand's rate.
absl::StatusOr<Plan> PlanTrees(const Network& network, const Demand& demand,
                               std::span<const Rate> available, std::span<const Rate> others = {});

// Of the links between two switches that some traffic uses, finds the one that this traffic and
// `others` together fill most, and returns that fraction of its capacity.
double Contention(const Network& network, const Usage& usage, Rate rate,
                  std::span<const Rate> others);

}  // namespace banyan::planning
