#include "scheduler/fabric/fair_share.h"

#include <algorithm>
#include <limits>

namespace banyan::scheduler {
namespace {

// A contender's rate is its pace times a common level, but no less than its floor.
struct Riser {
  planning::Usage disputed;
  Rate pace;
  bool done = false;
};

std::vector<Riser> MakeRisers(std::span<const Contender> contenders,
                              std::span<const Rate> capacity) {
  std::vector<Rate> wanted(capacity.size());
  for (const Contender& contender : contenders)
    planning::AddLoad(*contender.usage, contender.ceiling, wanted);
  std::vector<Riser> risers;
  for (const Contender& contender : contenders) {
    Riser& riser = risers.emplace_back();
    for (const planning::Use& use : *contender.usage) {
      if (wanted[use.resource] > capacity[use.resource] * (1 + kRounding)) {
        riser.disputed.push_back(use);
      }
    }
    riser.pace = planning::HeadroomFor(riser.disputed, capacity).rate * contender.weight;
    riser.done = riser.disputed.empty();
  }
  return risers;
}

}  // namespace

std::vector<Rate> FairShares(std::span<const Contender> contenders,
                             std::span<const Rate> capacity) {
  std::vector<Riser> risers = MakeRisers(contenders, capacity);
  std::vector<Rate> rates;
  std::vector<Rate> room(capacity.begin(), capacity.end());
  for (size_t i = 0; i < risers.size(); ++i) {
    rates.push_back(risers[i].done ? contenders[i].ceiling : contenders[i].floor);
    planning::AddLoad(risers[i].disputed, Rate() - rates[i], room);
  }

  // Each pass raises the level to the next event: a contender leaves its floor, or is done.
  std::vector<Rate> slope(capacity.size());
  for (double level = 0; !std::ranges::all_of(risers, &Riser::done);) {
    std::vector<size_t> rising;
    double next = std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < risers.size(); ++i) {
      if (risers[i].done) continue;
      const double start = contenders[i].floor / risers[i].pace;
      next = std::min(next, start > level ? start : contenders[i].ceiling / risers[i].pace);
      if (start > level) continue;
      rising.push_back(i);
      planning::AddLoad(risers[i].disputed, risers[i].pace, slope);
    }
    // Each rising contender would have to stop at its level in `stops`.
    std::vector<double> stops;
    for (const size_t i : rising) {
      double stop = contenders[i].ceiling / risers[i].pace;
      for (const planning::Use& use : risers[i].disputed) {
        stop = std::min(stop, level + std::max(room[use.resource], Rate()) / slope[use.resource]);
      }
      stops.push_back(stop);
      next = std::min(next, stop);
    }
    next = std::max(next, level);
    for (size_t k = 0; k < rising.size(); ++k) {
      Riser& riser = risers[rising[k]];
      const Rate gain = riser.pace * (next - level);
      rates[rising[k]] += gain;
      planning::AddLoad(riser.disputed, Rate() - gain, room);
      for (const planning::Use& use : riser.disputed) slope[use.resource] = Rate();
      riser.done = stops[k] <= next * (1 + kRounding);
    }
    level = next;
  }
  return rates;
}

}  // namespace banyan::scheduler
