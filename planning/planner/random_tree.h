// RandomTree implements Routing::kRandom, the baseline that ignores load.
#pragma once

#include <cstdint>
#include <optional>

#include "planning/planner/tree.h"
#include "planning/planner/tree_builder.h"

namespace banyan::planning {

// Among the trees with the fewest crossings, returns one whose switches are drawn uniformly, from
// the demand's seed: on two tiers, a tree through a random spine. Returns nothing if no tree
// reaches everyone.
std::optional<Tree> RandomTree(TreeBuilder& builder, uint32_t source);

}  // namespace banyan::planning
