#include "compress/knapsack.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <numeric>
#include <queue>
#include <tuple>

namespace banyan::compress {
namespace {

constexpr size_t kExactLayers = 6;
constexpr size_t kMaxFront = 256;

using Layers = std::span<const std::vector<LayerOption>>;

// Returns what is left of the budget.
double ChooseGreedily(Layers layers, double budget, std::vector<size_t>& chosen) {
  // A step holds the error saved for each unit of cost, the layer, and the option.
  std::priority_queue<std::tuple<double, size_t, size_t>> steps;
  const auto offer = [&](size_t layer) {
    const LayerOption& from = layers[layer][chosen[layer]];
    std::tuple best(0.0, layer, chosen[layer]);
    for (size_t option = chosen[layer] + 1; option < layers[layer].size(); ++option) {
      const LayerOption& to = layers[layer][option];
      const double gain = (from.error - to.error) / (to.cost - from.cost);
      if (to.cost - from.cost <= budget && gain > std::get<0>(best)) best = {gain, layer, option};
    }
    if (std::get<0>(best) > 0) steps.push(best);
  };
  for (const std::vector<LayerOption>& options : layers) budget -= options.front().cost;
  for (size_t layer = 0; layer < layers.size(); ++layer) offer(layer);
  while (!steps.empty()) {
    const auto [gain, layer, option] = steps.top();
    steps.pop();
    if (const double more = layers[layer][option].cost - layers[layer][chosen[layer]].cost;
        more <= budget) {
      budget -= more;
      chosen[layer] = option;
    }
    offer(layer);
  }
  return budget;
}

struct Sum {
  double cost = 0;
  double error = 0;
  std::array<uint32_t, kExactLayers> options{};
};

// Keeps the sums that no other beats in both cost and error, evenly thinned where they are too
// many.
std::vector<Sum> ParetoFront(std::vector<Sum> sums) {
  std::ranges::sort(sums, {}, [](const Sum& sum) { return std::pair(sum.cost, sum.error); });
  std::vector<Sum> front;
  for (const Sum& sum : sums) {
    if (front.empty() || sum.error < front.back().error) front.push_back(sum);
  }
  if (front.size() <= kMaxFront) return front;
  for (size_t i = 0; i < kMaxFront; ++i) front[i] = front[i * (front.size() - 1) / (kMaxFront - 1)];
  front.resize(kMaxFront);
  return front;
}

}  // namespace

std::vector<size_t> SolveKnapsack(Layers layers, double budget) {
  std::vector<size_t> chosen(layers.size());
  double left = ChooseGreedily(layers, budget, chosen);

  std::vector<size_t> largest(layers.size());
  std::iota(largest.begin(), largest.end(), 0);
  std::ranges::stable_sort(largest, std::greater(),
                           [&](size_t layer) { return layers[layer].back().cost; });
  largest.resize(std::min(largest.size(), kExactLayers));
  double greedy_error = 0;
  for (const size_t layer : largest) {
    left += layers[layer][chosen[layer]].cost;
    greedy_error += layers[layer][chosen[layer]].error;
  }

  std::vector<Sum> front(1);
  for (size_t place = 0; place < largest.size(); ++place) {
    const std::vector<LayerOption>& options = layers[largest[place]];
    std::vector<Sum> sums;
    for (const Sum& before : front) {
      for (uint32_t option = 0; option < options.size(); ++option) {
        Sum sum{before.cost + options[option].cost, before.error + options[option].error,
                before.options};
        sum.options[place] = option;
        if (sum.cost <= left && sum.error < greedy_error) sums.push_back(sum);
      }
    }
    front = ParetoFront(std::move(sums));
  }
  for (size_t place = 0; !front.empty() && place < largest.size(); ++place) {
    chosen[largest[place]] = front.back().options[place];
  }
  return chosen;
}

}  // namespace banyan::compress
