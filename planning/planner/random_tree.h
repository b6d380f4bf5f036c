// The baseline that ignores load: Routing::kRandom.
#pragma once

#include <cstdint>
#include <optional>

#include "planning/planner/tree.h"
#include "planning/planner/tree_builder.h"

namespace banyan::planning {

// Among the trees with the fewest crossings, it returns one whose switches are drawn uniformly,
// from the demand's seed: on two tiers, a tree through a random spine. It is empty if no tree
// reaches everyone.
std::optional<Tree> RandomTree(TreeBuilder& builder, uint32_t source);

}  // namespace banyan::planning
