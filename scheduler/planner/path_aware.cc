#include "scheduler/planner/path_aware.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "scheduler/planner/balancer.h"

namespace banyan {

Packing PlanPathAware(TreeBuilder& builder, std::span<const Rate> available,
                      std::span<const Rate> others, const Packing& first_trees, Rate bound) {
  const Demand& demand = builder.demand();
  std::vector<double> shares = demand.shares;
  shares.resize(demand.sources.size(), 1 / static_cast<double>(demand.sources.size()));
  Balancer balancer(builder, available, others, first_trees);
  if (bound == kUnlimited) bound = HeadroomFor(first_trees.back().usage, available).rate;
  const Rate target = demand.rate.value_or(bound);
  Packing best = balancer.Slice(target, shares, 1);
  for (int count = 2; count * shares.size() <= 16 && balancer.Fit(best) < target * 0.99; ++count) {
    Packing sliced = balancer.Slice(target, shares, count);
    if (balancer.Fit(sliced) > balancer.Fit(best) * 1.01) best = std::move(sliced);
  }
  return best;
}

}  // namespace banyan
