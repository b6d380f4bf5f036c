// GrowTree grows a tree one hop at a time, as Prim's algorithm does, and charges each hop as it
// goes, so that a sender whose link is full gives way to the next.
#pragma once

#include <cstdint>
#include <vector>

#include "planning/planner/overlay.h"
#include "planning/planner/prices.h"
#include "planning/planner/tree.h"

namespace banyan::planning {

// The source must reach all the sites that `spanned` marks through each other. A sender pays
// `depth_price` for each level above it. Leaves `prices` as they were, and adds its steps to
// `work`.
std::vector<Vertex> GrowTree(const Overlay& overlay, uint32_t source,
                             const std::vector<bool>& spanned, Prices& prices, double depth_price,
                             uint64_t& work);

}  // namespace banyan::planning
