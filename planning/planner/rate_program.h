// A RateProgram is the linear program, solved by HiGHS, that gives rates to a pool of trees. It
// maximises their total up to a target, less a slight cost for each link crossed. A resource gets a
// row only once some solution overloads it, so the program stays small on any number of links.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "planning/planner/network.h"
#include "planning/planner/prices.h"
#include "planning/planner/tree.h"

namespace banyan::planning {

class RateProgram {
 public:
  struct Scale {
    Rate rate;             // The rate is near the optimum, so the solver's tolerances are relative.
    double crossings = 1;  // A typical tree has this many crossings.
  };

  // The network and `available` must outlive the program.
  RateProgram(const Network& network, std::span<const Rate> available, size_t sources, Rate target,
              Scale scale);

  // Each source must carry at least its part of the total. Parts that add up to 1 fix the shares.
  void SetFloors(std::span<const double> floors);

  // Returns the tree's position in the pool, where an equal one may be already, and allows it.
  size_t Add(Tree tree);
  size_t size() const { return pool_.size(); }
  const Tree& tree(size_t position) const { return pool_[position].tree; }
  // Rules out all the other trees.
  void AllowOnly(std::span<const size_t> trees);
  void AllowAll();

  // Returns the total rate, or 0 if the solver fails. The methods below describe this solution.
  Rate Solve();
  // support() returns the positions of the trees that have a rate, and Solution() those trees.
  const std::vector<size_t>& support() const { return support_; }
  Packing Solution() const;

  // A new tree would improve the solution if its price under these tolls is below its source's
  // worth. A worth is about 1 while the total is short of the target.
  Prices Tolls() const;
  double Worth(uint32_t source) const;

  // Returns the steps taken so far, a measure of time that is the same on every machine.
  uint64_t work() const { return work_; }

 private:
  struct Column {
    Tree tree;
    bool blocked = false;  // The tree crosses a resource that has no room at all.
    bool allowed = true;
  };

  void Allow(size_t tree, bool allowed);
  bool RunSolver();
  bool AddViolatedRows();
  void AddRow(ResourceId resource);
  double Coefficient(Use use) const {
    return use.copies * (scale_.rate / available_[use.resource]);
  }

  const Network& network_;
  std::span<const Rate> available_;
  int sources_;
  Scale scale_;
  std::unique_ptr<void, void (*)(void*)> highs_;
  std::vector<Column> pool_;
  std::vector<int> row_of_;  // Each resource has its row, or 0 for none.
  std::vector<ResourceId> resource_rows_;
  std::vector<size_t> support_;
  std::vector<double> duals_;
  uint64_t work_ = 0;
};

}  // namespace banyan::planning
