// SolveKnapsack solves the multiple-choice knapsack problem: it picks one option for each layer,
// with the least total error within a budget.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace banyan::compress {

struct LayerOption {
  double cost = 0;
  double error = 0;
};

// Each layer's options are in order of rising cost. Returns an option's position for each layer, or
// the first for all where even that is over the budget.
//
// A greedy pass by error saved for each unit of cost comes within one step of the optimum. The six
// largest layers, whose steps are the ones that matter, are then solved again by dynamic
// programming. So up to six layers get the exact optimum, while their sums have at most 256 points
// on the Pareto front.
std::vector<size_t> SolveKnapsack(std::span<const std::vector<LayerOption>> layers, double budget);

}  // namespace banyan::compress
