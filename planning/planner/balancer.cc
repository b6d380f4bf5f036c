#include "planning/planner/balancer.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "planning/planner/prices.h"

namespace banyan::planning {

void Balancer::Improve(Tree& tree, Prices& prices, double depth_price) {
  const auto price = [&](const Tree& t) { return prices.Of(t.usage) + depth_price * t.depth; };
  std::optional<Tree> other =
      builder_.LeastLoaded(tree.source, prices, depth_price, Effort::kHasty);
  if (!other || price(*other) >= price(tree) * (1 - 1e-12)) return;
  other->rate = tree.rate;
  tree = *std::move(other);
}

void Balancer::Route(Packing& packing, double depth_price) {
  Prices prices(builder_.network(), available_, others_);
  // Early trees must leave room for what later ones cannot avoid.
  for (Tree& tree : packing) {
    tree.usage = builder_.Unavoidable(tree.source);
    prices.set_rate(tree.rate);
    prices.Charge(tree.usage);
  }
  for (Tree& tree : packing) {
    const Rate rate = tree.rate;
    prices.set_rate(rate);
    prices.Charge(tree.usage, -1);
    tree = builder_.LeastLoaded(tree.source, prices, depth_price).value_or(fallback_[tree.source]);
    tree.rate = rate;
    prices.Charge(tree.usage);
  }
  if (packing.size() > 1) Reroute(packing, 1, depth_price);
}

Packing Balancer::Slice(Rate total, std::span<const double> shares, int count, double depth_price) {
  Packing packing;
  for (int slice = 0; slice < count; ++slice) {
    for (uint32_t source = 0; source < shares.size(); ++source) {
      if (shares[source] > 0)
        packing.push_back({.source = source, .rate = total * shares[source] / count});
    }
  }
  Route(packing, depth_price);
  MergeEqualTrees(packing);
  return packing;
}

Packing Balancer::Place(std::span<const Rate> rates) {
  Packing packing;
  for (const Rate rate : rates) packing.push_back({.rate = rate});
  Route(packing, kSlightDepthPrice);
  return packing;
}

void Balancer::Reroute(Packing& packing, int passes, double depth_price) {
  Prices prices(builder_.network(), available_, others_);
  for (const Tree& tree : packing) {
    prices.set_rate(tree.rate);
    prices.Charge(tree.usage);
  }
  const auto overloads = [&prices](const Tree& tree) { return prices.Overloads(tree.usage); };
  Packing current = packing;
  Rate best;
  for (; passes > 0 && std::ranges::any_of(current, overloads); --passes) {
    for (Tree& tree : current) {
      if (!overloads(tree)) continue;
      prices.set_rate(tree.rate);
      prices.Charge(tree.usage, -1);
      Improve(tree, prices, depth_price);
      prices.Charge(tree.usage);
    }
    if (const Rate fit = Fit(current); fit >= best) {
      best = fit;
      packing = current;
    }
    prices.Harden();
  }
}

}  // namespace banyan::planning
