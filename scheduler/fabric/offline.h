// Serves demands in order with the scheduler's planner and ledger, and keeps them all reserved.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "planning/planner/network.h"
#include "planning/planner/planner.h"
#include "scheduler/fabric/ledger.h"

namespace banyan::scheduler {

// The network must outlive the planner.
class OfflinePlanner {
 public:
  explicit OfflinePlanner(const planning::Network& network)
      : network_(network), ledger_(network.capacities()) {}

  // Plans in what earlier demands have left, and books the plan. The errors are those of PlanTrees.
  absl::StatusOr<planning::Plan> Reserve(const planning::Demand& demand);

  const Ledger& ledger() const { return ledger_; }

 private:
  const planning::Network& network_;
  Ledger ledger_;
  uint64_t reserved_ = 0;
};

}  // namespace banyan::scheduler
