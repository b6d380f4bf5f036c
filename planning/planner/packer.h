// A Packer packs trees by column generation: the linear program's tolls say where the next tree
// should go, and the program then chooses all the rates again. Its effort is counted in steps and
// not in time, so a plan is the same on every machine. What it refers to must outlive it.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "planning/planner/balancer.h"
#include "planning/planner/rate_program.h"
#include "planning/planner/tree_builder.h"

namespace banyan::planning {

// A rate counts as reached at this fraction of it, which allows for rounding.
inline constexpr double kReached = 1 - 1e-8;

class Packer {
 public:
  Packer(TreeBuilder& builder, Balancer& balancer, RateProgram& program, Rate target)
      : builder_(builder), balancer_(balancer), program_(program), target_(target) {}

  // Adds trees to the program until none helps or `effort` steps are spent, and returns the rate.
  Rate Generate(uint64_t effort);
  // Returns whether the last Generate ended because no tree helped, and so is near the optimum.
  bool converged() const { return converged_; }

  // The program's solution may have very many trees. Thin offers ever smaller packings, down to
  // `max_trees` whatever the loss and then for as long as the rate holds.
  void Thin(size_t max_trees, uint64_t effort, const std::function<void(Packing)>& offer);

  // Searches on from `start` with at most `max_trees` trees, and offers what it finds. It helps
  // when so few trees carry less than `wanted`, the rate of any number of trees.
  void Refine(Packing start, size_t max_trees, Rate wanted, uint64_t effort,
              const std::function<void(Packing)>& offer);

 private:
  uint64_t work() const { return builder_.work() + program_.work(); }
  bool AddCheapest(Effort effort, double least_gain);
  std::vector<size_t> AddRerouted(Packing packing, Rate total, int passes);
  std::vector<size_t> WithoutSmallest(size_t count) const;
  Rate Repair(Rate rate, Rate wanted, int attempts, uint64_t deadline);

  TreeBuilder& builder_;
  Balancer& balancer_;
  RateProgram& program_;
  Rate target_;
  uint32_t next_source_ = 0;
  bool converged_ = false;
};

}  // namespace banyan::planning
