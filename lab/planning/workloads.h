// The planner's standard workloads, for its benchmark and its tests.
#pragma once

#include "base/routing.h"
#include "base/units.h"
#include "planning/topology/spine_leaf.h"
#include "planning/topology/topology.h"

namespace banyan::lab {

// The shape must be valid.
planning::Topology SpineLeafTopology(const planning::SpineLeaf& shape);

// Means over the seeds.
struct Balance {
  Rate deviation;  // The standard deviation of the load from spines to leaves.
  Rate hottest;    // The highest load between a spine and a leaf, either way.
  double refused = 0;
  double trees = 0;  // This is the mean over the granted requests.
};

// 8 spines, 8 leaves, 8 hosts a leaf and links of 100 Gbit/s. For each seed, 32 requests stay
// reserved, each from a random host to 4 to 16 others at 2, 4, 6 or 8 Gbit/s.
Balance MeasureBalance(Routing routing, int seeds);

}  // namespace banyan::lab
