// A Balancer fits trees of given rates beside each other, by routing one at a time around the load
// of the rest. It is quick and gives few, regular trees, but unlike the linear program it cannot
// choose rates.
#pragma once

#include <span>
#include <vector>

#include "planning/planner/tree.h"
#include "planning/planner/tree_builder.h"

namespace banyan::planning {

// A level of depth costs this many link crossings: enough to break ties, or enough to matter.
inline constexpr double kSlightDepthPrice = 0.02;
inline constexpr double kSteepDepthPrice = 4;

// The constructor's arguments must outlive the balancer.
class Balancer {
 public:
  // `available` and `others` are as for Prices. `fallback` has any tree for each source.
  Balancer(TreeBuilder& builder, std::span<const Rate> available, std::span<const Rate> others,
           const Packing& fallback)
      : builder_(builder), available_(available), others_(others), fallback_(fallback) {}

  // Cuts each source's share of `total` into `count` equal slices, and finds a tree for each. The
  // result may not fit.
  Packing Slice(Rate total, std::span<const double> shares, int count,
                double depth_price = kSlightDepthPrice);

  // Finds a tree for each of `rates`, in order, all from the first source. The result may not fit.
  Packing Place(std::span<const Rate> rates);

  // Routes the trees that overload something again, at their rates, until all fit or `passes` are
  // spent. Leaves the routes that came nearest to fitting, of those after each pass.
  void Reroute(Packing& packing, int passes, double depth_price = kSlightDepthPrice);

  // Returns the most that the trees can carry, in their present proportions.
  Rate Fit(const Packing& packing) const { return HeadroomFor(UsageOf(packing), available_).rate; }

 private:
  // Routes trees that have only a source and a rate so far.
  void Route(Packing& packing, double depth_price);
  // Replaces a tree whose load is not in `prices` if there is a cheaper one.
  void Improve(Tree& tree, Prices& prices, double depth_price);

  TreeBuilder& builder_;
  std::span<const Rate> available_;
  std::span<const Rate> others_;
  const Packing& fallback_;
};

}  // namespace banyan::planning
