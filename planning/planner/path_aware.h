// Routing::kPathAware plans for the most rate, the rate that was asked for, or the shortest round.
#pragma once

#include <span>

#include "planning/planner/cut_bound.h"
#include "planning/planner/tree.h"
#include "planning/planner/tree_builder.h"

namespace banyan::planning {

// Returns trees whose rates are in the right proportions; the caller scales them. None means that a
// host's links are full. `first_trees` has any tree for each source, and `cut` is the thinnest one.
Packing PlanPathAware(TreeBuilder& builder, std::span<const Rate> available,
                      std::span<const Rate> others, const Packing& first_trees, const Cut& cut);

}  // namespace banyan::planning
