// The price of a hop has three parts: sending, the route between the anchors, and receiving. The
// ends use their uplinks, and a relay its throughput.
#pragma once

#include "planning/planner/overlay.h"
#include "planning/planner/prices.h"

namespace banyan::planning {

struct End {
  NodeId node = 0;
  bool relay = false;
  bool parent = false;
};

// Calls `visit` with each Use that an end makes.
template <typename Visit>
void ForEachUse(const Overlay& overlay, End end, Visit visit) {
  const bool sends = end.parent || overlay.demand().upward;
  const bool receives = !end.parent || overlay.demand().upward;
  if (const Arc* uplink = overlay.network().Uplink(end.node)) {
    if (sends) visit(Use{uplink->resource, 1});
    if (receives) visit(Use{Reverse(uplink->resource), 1});
  }
  if (end.relay && sends) visit(Use{overlay.network().RelayResource(end.node), 1});
}

inline double EndPrice(const Overlay& overlay, const Prices& prices, End end) {
  double price = 0;
  ForEachUse(overlay, end, [&](Use use) { price += prices.Of(use); });
  return price;
}

// Prices the route, and the receiving end if that is a relay. A receiver costs all trees the same.
inline double HopPrice(const Overlay& overlay, const Prices& prices, const Hop& hop) {
  const Site& child = overlay.sites()[hop.child];
  return prices.Of(*hop.down) + (hop.up != nullptr ? prices.Of(*hop.up) : 0) +
         (child.kind == Site::Kind::kRelay ? EndPrice(overlay, prices, {child.node, true}) : 0);
}

}  // namespace banyan::planning
