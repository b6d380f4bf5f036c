#include "scheduler/fabric/planned_job.h"

#include <algorithm>
#include <memory>

#include "base/status.h"
#include "planning/planner/planner.h"

namespace banyan::scheduler {
namespace {

// New trees mean new streams, so a change that nothing forces must gain this much.
constexpr double kWorthChanging = 1.1;
constexpr uint64_t kPatienceGrowth = 8;

Rate Ceiling(const JobLayout& layout, bool upward, const planning::Network* network) {
  if (network == nullptr || layout.usage(upward)->empty()) return layout.rate;
  return planning::HeadroomFor(*layout.usage(upward), network->capacities()).rate;
}

}  // namespace

absl::StatusOr<PlannedJob> PlannedJob::Create(JobShape shape, uint64_t seed,
                                              const Surroundings& surroundings) {
  PlannedJob job(std::move(shape), seed);
  job.plan_.shares = job.shape_.shares;
  BANYAN_ASSIGN_OR_RETURN(JobLayout layout, job.Plan(surroundings, job.shape_.upward));
  if (job.plan_.shares.empty()) job.plan_.shares = layout.shares;
  job.Adopt(std::move(layout), job.shape_.upward);
  return job;
}

absl::StatusOr<JobLayout> PlannedJob::Plan(const Surroundings& surroundings, bool upward) const {
  LayoutOptions options{.upward = upward, .shares = plan_.shares, .seed = seed_};
  if (surroundings.network != nullptr) {
    const std::vector<Rate> others = surroundings.others();
    options.others = others;
    return LayOut(*surroundings.network, shape_, options);
  }
  const planning::Network network(SingleSwitch(shape_));
  BANYAN_ASSIGN_OR_RETURN(JobLayout layout, LayOut(network, shape_, options));
  // The links are made up, so nothing is booked on them.
  layout.two_way = layout.downward = std::make_shared<planning::Usage>();
  return layout;
}

void PlannedJob::Adopt(JobLayout layout, bool upward) {
  if (SameTrees(plan_.trees, layout.trees)) {
    layout.rate = layout_.rate;
  } else {
    plan_.trees = std::move(layout.trees);
    ++plan_.epoch;
  }
  layout.trees.clear();
  layout_ = std::move(layout);
  suits_upward_ = upward;
}

void PlannedJob::Renumber(const std::function<planning::Usage(const planning::Usage&)>& translate) {
  layout_.two_way = std::make_shared<planning::Usage>(translate(*layout_.two_way));
  layout_.downward = std::make_shared<planning::Usage>(translate(*layout_.downward));
}

void PlannedJob::NoteRound(bool averages) { pulls_ = averages ? 0 : pulls_ + 1; }

absl::Status PlannedJob::Refresh(const Surroundings& surroundings) {
  const bool back_to_two_way = shape_.upward && !suits_upward_ && pulls_ < patience_;
  if (stale_ || back_to_two_way) {
    BANYAN_ASSIGN_OR_RETURN(JobLayout layout, Plan(surroundings, shape_.upward));
    Adopt(std::move(layout), shape_.upward);
    if (back_to_two_way) patience_ *= kPatienceGrowth;
    stale_ = new_neighbours_ = pulling_tried_ = false;
  }
  if (suits_upward_ && pulls_ >= patience_ && !std::exchange(pulling_tried_, true)) {
    absl::StatusOr<JobLayout> layout = Plan(surroundings, false);
    // A round on these trees may still send upward.
    if (layout.ok() && layout->pull_time * kWorthChanging < layout_.pull_time &&
        Ceiling(*layout, true, surroundings.network) >= shape_.min_rate) {
      Adopt(*std::move(layout), false);
    }
  }
  if (std::exchange(new_neighbours_, false)) Reconsider(surroundings);
  return absl::OkStatus();
}

// Moves out of other jobs' way, where the links between switches cannot carry everyone's plan.
void PlannedJob::Reconsider(const Surroundings& surroundings) {
  if (surroundings.network == nullptr || shape_.routing != Routing::kPathAware) return;
  const std::vector<Rate> others = surroundings.others();
  const auto contention = [&](const JobLayout& layout) {
    return planning::Contention(*surroundings.network, *layout.usage(suits_upward_), layout.rate,
                                others);
  };
  const double before = contention(layout_);
  if (before <= kWorthChanging) return;
  absl::StatusOr<JobLayout> layout = Plan(surroundings, suits_upward_);
  if (layout.ok() && contention(*layout) * kWorthChanging < before) {
    Adopt(*std::move(layout), suits_upward_);
  }
}

Claim PlannedJob::ClaimFor(bool upward, const planning::Network* network) const {
  return {.usage = layout_.usage(upward),
          .ceiling = Ceiling(layout_, upward, network),
          .minimum = layout_.usage(upward)->empty() ? Rate() : shape_.min_rate,
          .weight = shape_.weight,
          .payload_bytes = shape_.model_bytes};
}

void PlannedJob::AddPlannedLoad(std::span<Rate> load) const {
  planning::AddLoad(*layout_.usage(suits_upward_), layout_.rate, load);
}

}  // namespace banyan::scheduler
