#include "scheduler/fabric/offline.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"

namespace banyan::scheduler {

absl::StatusOr<planning::Plan> OfflinePlanner::Reserve(const planning::Demand& demand) {
  BANYAN_ASSIGN_OR_RETURN(
      planning::Plan plan,
      planning::PlanTrees(network_, demand, ledger_.available(), ledger_.booked()));
  auto usage = std::make_shared<const planning::Usage>(planning::UsageOf(plan.trees));
  // A stated rate may pass the headroom by the planner's rounding, which the ledger does not allow.
  const Rate rate = std::min(planning::TotalRate(plan.trees),
                             planning::HeadroomFor(*usage, ledger_.available()).rate);
  CHECK(ledger_.Book(JobId{reserved_++}, {std::move(usage), rate}));
  return plan;
}

}  // namespace banyan::scheduler
