#include "planning/planner/prices.h"

#include <algorithm>

namespace banyan::planning {
namespace {

// The prices, in crossings, make trees fit first, then cross few links, then keep the load even.
constexpr double kOverloadPrice = 1e4;
constexpr double kFullLinkPrice = 0.01;
constexpr float kHardening = 2;

// The cap keeps prices within a range in which sums of doubles still tell small ones apart.
constexpr double kDearest = 1e9;

}  // namespace

Prices::Prices(const Network& network, std::span<const Rate> available,
               std::span<const Rate> others)
    : tolls_(available.size()),
      available_(available),
      slopes_(available.size()),
      hardness_(available.size(), 1),
      load_(available.size()) {
  for (ResourceId resource = 0; resource < available.size(); ++resource) {
    slopes_[resource] = kFullLinkPrice / network.capacities()[resource].bits_per_second();
    if (network.IsLink(resource)) tolls_[resource] = crossing_;
    if (!others.empty()) tolls_[resource] += slopes_[resource] * others[resource].bits_per_second();
  }
}

bool Prices::Overloads(const Usage& usage) const {
  return std::ranges::any_of(usage, [this](Use use) { return IsOverloaded(use.resource); });
}

void Prices::Harden() {
  for (ResourceId resource = 0; resource < load_.size(); ++resource) {
    if (IsOverloaded(resource)) hardness_[resource] *= kHardening;
  }
}

double Prices::Overload(ResourceId resource, Rate before, Rate after) const {
  if (available_[resource] <= Rate()) return kDearest;
  // The square makes two small overloads cheaper than one large one, which would cost more rate.
  const auto penalty = [&](Rate load) {
    const double excess = std::max(load / available_[resource] - 1, 0.0);
    return excess * (1 + 16 * excess);
  };
  return std::min(kOverloadPrice * hardness_[resource] * (penalty(after) - penalty(before)),
                  kDearest / 100);
}

}  // namespace banyan::planning
