#include "planning/planner/rate_program.h"

#include <interfaces/highs_c_api.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

#include "absl/log/check.h"

namespace banyan::planning {
namespace {

// Column 0 is the total rate, and the trees follow. Row 0 says that the trees add up to the total,
// a row for each source's floor follows, and then come the resources.
constexpr HighsInt kTotal = 0;
constexpr HighsInt kFirstTree = 1;
constexpr HighsInt kFirstSource = 1;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// All the crossings of a typical tree cost this much, where its rate gains 1.
constexpr double kCrossingsToll = 2e-3;
// A resource that has no room is dearer than any tree is worth.
constexpr double kBlockedToll = 1e6;
constexpr double kTolerance = 1e-9;
constexpr size_t kRowsAtOnce = 64;
constexpr HighsInt kIterationLimit = 20'000;

// A warning is no failure: HiGHS gives one when it drops a negligible coefficient.
void Expect(HighsInt status) { CHECK_NE(status, kHighsStatusError); }

}  // namespace

RateProgram::RateProgram(const Network& network, std::span<const Rate> available, size_t sources,
                         Rate target, Scale scale)
    : network_(network),
      available_(available),
      sources_(static_cast<int>(sources)),
      scale_(scale),
      highs_(Highs_create(), Highs_destroy),
      row_of_(available.size()) {
  void* highs = highs_.get();
  Expect(Highs_setBoolOptionValue(highs, "output_flag", 0));
  Expect(Highs_setIntOptionValue(highs, "threads", 1));
  // Every solve starts from the last basis.
  Expect(Highs_setStringOptionValue(highs, "presolve", "off"));
  Expect(Highs_setStringOptionValue(highs, "solver", "simplex"));
  Expect(Highs_setIntOptionValue(highs, "simplex_strategy", 0));  // HiGHS picks primal or dual.
  Expect(Highs_setIntOptionValue(highs, "simplex_iteration_limit", kIterationLimit));
  Expect(Highs_setDoubleOptionValue(highs, "primal_feasibility_tolerance", kTolerance));
  Expect(Highs_addCol(highs, -1, 0, target / scale.rate, 0, nullptr, nullptr));
  const double minus_one = -1;
  Expect(Highs_addRow(highs, 0, 0, 1, &kTotal, &minus_one));
  for (size_t i = 0; i < sources; ++i)
    Expect(Highs_addRow(highs, 0, kUnbounded, 0, nullptr, nullptr));
}

void RateProgram::SetFloors(std::span<const double> floors) {
  for (int source = 0; source < sources_; ++source) {
    // Shares that add up to a hair over 1 would leave 0 as the only solution.
    const double floor = floors[source] * (1 - 1e-12);
    Expect(Highs_changeCoeff(highs_.get(), kFirstSource + source, kTotal, -floor));
  }
}

size_t RateProgram::Add(Tree tree) {
  work_ += tree.usage.size() + 4 * pool_.size();
  for (size_t i = 0; i < pool_.size(); ++i) {
    if (pool_[i].tree.source == tree.source && pool_[i].tree.usage == tree.usage) {
      Allow(i, true);
      return i;
    }
  }
  std::vector<HighsInt> rows = {0, kFirstSource + static_cast<HighsInt>(tree.source)};
  std::vector<double> values = {1, 1};
  bool blocked = false;
  for (const Use& use : tree.usage) {
    blocked |= available_[use.resource] <= Rate();
    if (row_of_[use.resource] == 0) continue;
    rows.push_back(row_of_[use.resource]);
    values.push_back(Coefficient(use));
  }
  const double cost = kCrossingsToll * Crossings(network_, tree.usage) / scale_.crossings;
  Expect(Highs_addCol(highs_.get(), cost, 0, blocked ? 0 : kUnbounded,
                      static_cast<HighsInt>(rows.size()), rows.data(), values.data()));
  pool_.push_back({std::move(tree), blocked});
  return pool_.size() - 1;
}

void RateProgram::Allow(size_t tree, bool allowed) {
  if (std::exchange(pool_[tree].allowed, allowed) == allowed || pool_[tree].blocked) return;
  Expect(Highs_changeColBounds(highs_.get(), kFirstTree + static_cast<HighsInt>(tree), 0,
                               allowed ? kUnbounded : 0));
}

void RateProgram::AllowOnly(std::span<const size_t> trees) {
  std::vector<bool> allowed(pool_.size());
  for (const size_t tree : trees) allowed[tree] = true;
  for (size_t tree = 0; tree < pool_.size(); ++tree) Allow(tree, allowed[tree]);
}

void RateProgram::AllowAll() {
  for (size_t tree = 0; tree < pool_.size(); ++tree) Allow(tree, true);
}

bool RateProgram::RunSolver() {
  void* highs = highs_.get();
  const auto solved = [highs] {
    return Highs_run(highs) != kHighsStatusError &&
           Highs_getModelStatus(highs) == kHighsModelStatusOptimal;
  };
  support_.clear();
  duals_.assign(Highs_getNumRow(highs), 0);
  // A basis can grow ill-conditioned over many changes, and a fresh start then helps.
  const bool optimal = solved() || (Highs_clearSolver(highs) == kHighsStatusOk && solved());
  HighsInt iterations = kIterationLimit;
  if (optimal) Expect(Highs_getIntInfoValue(highs, "simplex_iteration_count", &iterations));
  work_ += 30'000 + static_cast<uint64_t>(iterations + 20) * (Highs_getNumNz(highs) / 2 + 500);
  if (!optimal) return false;
  std::vector<double> values(kFirstTree + pool_.size());
  Expect(Highs_getSolution(highs, values.data(), nullptr, nullptr, duals_.data()));
  for (size_t tree = 0; tree < pool_.size(); ++tree) {
    pool_[tree].tree.rate = scale_.rate * values[kFirstTree + tree];
    if (values[kFirstTree + tree] > 10 * kTolerance) support_.push_back(tree);
  }
  return true;
}

void RateProgram::AddRow(ResourceId resource) {
  std::vector<HighsInt> columns;
  std::vector<double> values;
  for (size_t tree = 0; tree < pool_.size(); ++tree) {
    const Usage& usage = pool_[tree].tree.usage;
    const auto use = std::ranges::lower_bound(usage, resource, {}, &Use::resource);
    if (use == usage.end() || use->resource != resource) continue;
    columns.push_back(kFirstTree + static_cast<HighsInt>(tree));
    values.push_back(Coefficient(*use));
  }
  row_of_[resource] = Highs_getNumRow(highs_.get());
  resource_rows_.push_back(resource);
  Expect(Highs_addRow(highs_.get(), -kUnbounded, 1, static_cast<HighsInt>(columns.size()),
                      columns.data(), values.data()));
  work_ += 2000 + 32 * pool_.size();
}

bool RateProgram::AddViolatedRows() {
  std::vector<Rate> load(available_.size());
  for (const size_t tree : support_) {
    AddLoad(pool_[tree].tree.usage, pool_[tree].tree.rate, load);
    work_ += pool_[tree].tree.usage.size();
  }
  std::vector<std::pair<double, ResourceId>> violated;
  for (ResourceId resource = 0; resource < load.size(); ++resource) {
    if (row_of_[resource] == 0 && load[resource] > available_[resource] * (1 + kTolerance) &&
        available_[resource] > Rate()) {
      violated.emplace_back(load[resource] / available_[resource], resource);
    }
  }
  work_ += load.size();
  std::ranges::sort(violated, std::greater());
  violated.resize(std::min(violated.size(), kRowsAtOnce));
  for (const auto& [fullness, resource] : violated) AddRow(resource);
  return !violated.empty();
}

Rate RateProgram::Solve() {
  while (RunSolver() && AddViolatedRows()) {
  }
  Rate total;
  for (const size_t tree : support_) total += pool_[tree].tree.rate;
  return total;
}

Packing RateProgram::Solution() const {
  Packing packing;
  packing.reserve(support_.size());
  for (const size_t tree : support_) packing.push_back(pool_[tree].tree);
  return packing;
}

// HiGHS minimises, and a column's reduced cost is its cost less its coefficients times the duals.
// The dual of a full resource is therefore negative.
Prices RateProgram::Tolls() const {
  const double crossing = kCrossingsToll / scale_.crossings;
  std::vector<double> tolls(available_.size());
  for (ResourceId resource = 0; resource < tolls.size(); ++resource) {
    if (network_.IsLink(resource)) tolls[resource] = crossing;
    if (available_[resource] <= Rate()) tolls[resource] = kBlockedToll;
  }
  for (const ResourceId resource : resource_rows_) {
    tolls[resource] += std::max(-duals_[row_of_[resource]], 0.0) * Coefficient({resource, 1});
  }
  return {std::move(tolls), crossing};
}

double RateProgram::Worth(uint32_t source) const {
  return duals_[0] + duals_[kFirstSource + source];
}

}  // namespace banyan::planning
