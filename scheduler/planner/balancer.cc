#include "scheduler/planner/balancer.h"

#include <optional>
#include <utility>

#include "scheduler/planner/prices.h"

namespace banyan {

bool Balancer::Improve(Tree& tree, Prices& prices, double depth_price) {
  const auto price = [&](const Tree& t) { return prices.Of(t.usage) + depth_price * t.depth; };
  std::optional<Tree> other = builder_.LeastLoaded(tree.source, prices, depth_price);
  if (!other || price(*other) >= price(tree) * (1 - 1e-12)) return false;
  other->rate = tree.rate;
  tree = *std::move(other);
  return true;
}

Packing Balancer::Slice(Rate total, std::span<const double> shares, int count, double depth_price) {
  Prices prices(builder_.network(), available_, others_);
  // Early trees must leave room for what later ones cannot avoid.
  for (uint32_t source = 0; source < shares.size(); ++source) {
    prices.set_rate(total * shares[source]);
    prices.Charge(builder_.Unavoidable(source));
  }
  Packing packing;
  for (int slice = 0; slice < count; ++slice) {
    for (uint32_t source = 0; source < shares.size(); ++source) {
      if (shares[source] == 0) continue;
      const Rate rate = total * shares[source] / count;
      prices.set_rate(rate);
      prices.Charge(builder_.Unavoidable(source), -1);
      Tree tree = builder_.LeastLoaded(source, prices, depth_price).value_or(fallback_[source]);
      tree.rate = rate;
      prices.Charge(tree.usage);
      packing.push_back(std::move(tree));
    }
  }
  if (packing.size() > 1) Reroute(packing, 1, depth_price);
  MergeEqualTrees(packing);
  return packing;
}

void Balancer::Reroute(Packing& packing, int passes, double depth_price) {
  Prices prices(builder_.network(), available_, others_);
  for (const Tree& tree : packing) {
    prices.set_rate(tree.rate);
    prices.Charge(tree.usage);
  }
  const Rate total = TotalRate(packing);
  for (bool improved = true; improved && passes > 0 && Fit(packing) < total * (1 - 1e-9);
       --passes) {
    improved = false;
    for (Tree& tree : packing) {
      prices.set_rate(tree.rate);
      prices.Charge(tree.usage, -1);
      improved |= Improve(tree, prices, depth_price);
      prices.Charge(tree.usage);
    }
  }
}

}  // namespace banyan
