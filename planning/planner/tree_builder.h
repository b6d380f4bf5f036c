// A TreeBuilder builds one demand's trees under prices. The network and the demand must outlive it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "planning/planner/overlay.h"
#include "planning/planner/prices.h"
#include "planning/planner/steiner.h"
#include "planning/planner/tree.h"

namespace banyan::planning {

class TreeBuilder {
 public:
  TreeBuilder(const Network& network, const Demand& demand)
      : overlay_(network, demand), search_(overlay_) {}
  TreeBuilder(const TreeBuilder&) = delete;
  TreeBuilder& operator=(const TreeBuilder&) = delete;

  const Network& network() const { return overlay_.network(); }
  const Demand& demand() const { return overlay_.demand(); }
  bool relays_serve_all() const { return overlay_.relays_serve_all(); }

  // Returns the cheapest tree that it finds when each hop is priced as if it were alone, which
  // suits fixed tolls. Returns nothing if no tree reaches every receiver.
  std::optional<Tree> Cheapest(uint32_t source, const Prices& prices, Effort effort);

  // Works like Cheapest, but for prices that follow load, under which a tree's hops make each other
  // dearer: that is what turns a star of workers into a chain. Each level of depth costs
  // `depth_price`. The prices are left as they were.
  std::optional<Tree> LeastLoaded(uint32_t source, Prices& prices, double depth_price,
                                  Effort effort = Effort::kQuick);

  // Returns what every tree of the source uses: the uplinks of the source and the receivers.
  Usage Unavoidable(uint32_t source) const;

  // Returns the steps taken so far, a measure of time that is the same on every machine.
  uint64_t work() const { return work_ + search_.work(); }

 private:
  // Each site has the member of its rack that sends most cheaply.
  using Gateways = std::vector<Receiver>;

  void PriceHops(const Site& parent, double send, const Prices& prices, SiteCosts& costs);
  SiteCosts Price(uint32_t source, const Prices& prices, Gateways& gateways);
  Tree Flesh(uint32_t source, const Skeleton& skeleton, const Gateways& gateways);

  Overlay overlay_;
  SteinerSearch search_;
  uint64_t work_ = 0;
};

}  // namespace banyan::planning
