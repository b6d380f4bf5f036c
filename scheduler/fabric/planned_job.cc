#include "scheduler/fabric/planned_job.h"

#include <algorithm>
#include <memory>

#include "base/status.h"
#include "planning/planner/planner.h"

namespace banyan::scheduler {
namespace {

// New trees mean new streams, so a change that nothing forces must gain this much.
constexpr double kWorthChanging = 1.1;
constexpr double kNoLoss = 0.98;
constexpr uint64_t kPatienceGrowth = 8;
constexpr double kNoCopies = 1e-9;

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
  job.Adopt(std::move(layout), job.shape_.upward, surroundings);
  return job;
}

absl::StatusOr<JobLayout> PlannedJob::Plan(const Surroundings& surroundings, bool upward,
                                           std::vector<double> shares) const {
  LayoutOptions options{.upward = upward,
                        .shares = std::move(shares),
                        .seed = seed_,
                        .hidden_paths = surroundings.learned};
  if (surroundings.booked) {
    const std::vector<Rate> others = surroundings.others();
    options.others = others;
    return LayOut(*surroundings.network, shape_, options);
  }
  BANYAN_ASSIGN_OR_RETURN(JobLayout layout,
                          surroundings.network != nullptr
                              ? LayOut(*surroundings.network, shape_, options)
                              : LayOut(planning::Network(SingleSwitch(shape_)), shape_, options));
  // The rates are made up, so nothing is booked.
  layout.two_way = layout.downward = std::make_shared<planning::Usage>();
  return layout;
}

void PlannedJob::Adopt(JobLayout layout, bool upward, const Surroundings& surroundings) {
  detour_ = surroundings.derated;
  if (std::exchange(plan_.booked, surroundings.booked) == surroundings.booked &&
      SameTrees(plan_.trees, layout.trees)) {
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
    Adopt(std::move(layout), shape_.upward, surroundings);
    if (back_to_two_way) patience_ *= kPatienceGrowth;
    stale_ = new_neighbours_ = pulling_tried_ = false;
  }
  if (suits_upward_ && pulls_ >= patience_ && !std::exchange(pulling_tried_, true)) {
    absl::StatusOr<JobLayout> layout = Plan(surroundings, false);
    // A round on these trees may still send upward.
    if (layout.ok() && layout->pull_time * kWorthChanging < layout_.pull_time &&
        Ceiling(*layout, true, surroundings.network) >= shape_.min_rate) {
      Adopt(*std::move(layout), false, surroundings);
    }
  }
  if (std::exchange(new_rates_, false)) FollowRates(surroundings);
  if (std::exchange(new_neighbours_, false)) Reconsider(surroundings);
  return absl::OkStatus();
}

// A job leaves a slow link only for a clear gain. It goes back once that costs nothing, since its
// detour may be in the way of others.
void PlannedJob::FollowRates(const Surroundings& surroundings) {
  round_with_poor_shares_.reset();
  if (!surroundings.booked || shape_.routing != Routing::kPathAware) return;
  const auto rate_of = [&](const JobLayout& layout) {
    return Ceiling(layout, suits_upward_, surroundings.network);
  };
  absl::StatusOr<JobLayout> layout = Plan(surroundings, suits_upward_);
  if (!layout.ok()) return;
  const bool restored = detour_ && !surroundings.derated;
  if (rate_of(*layout) > rate_of(layout_) * (restored ? kNoLoss : kWorthChanging))
    Adopt(*std::move(layout), suits_upward_, surroundings);
  if (plan_.shares.size() == 1 || !suits_upward_) return;
  const absl::StatusOr<JobLayout> free = Plan(surroundings, true, {});
  if (free.ok() && rate_of(*free) > rate_of(layout_) * kWorthChanging)
    round_with_poor_shares_ = rate_of(layout_).TimeFor(static_cast<double>(shape_.model_bytes));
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
    Adopt(*std::move(layout), suits_upward_, surroundings);
  }
}

Claim PlannedJob::ClaimFor(bool upward, const planning::Network* network) const {
  return {.usage = layout_.usage(upward),
          .ceiling = Ceiling(layout_, upward, network),
          .minimum = layout_.usage(upward)->empty() ? Rate() : shape_.min_rate,
          .weight = shape_.weight,
          .payload_bytes = shape_.model_bytes};
}

OneWayGain PlannedJob::GainOfOneWay(const planning::Network* network) const {
  if (network == nullptr || layout_.downward->empty()) return {};
  std::vector<double> copies(network->capacities().size());
  for (const planning::Use& use : *layout_.two_way) copies[use.resource] += use.copies;
  for (const planning::Use& use : *layout_.downward) copies[use.resource] -= use.copies;
  planning::Usage upward = planning::Sparse(copies);
  std::erase_if(upward, [](const planning::Use& use) { return use.copies < kNoCopies; });
  const Rate both = Ceiling(layout_, true, network);
  if (upward.empty() || both <= Rate()) return {};
  return {Ceiling(layout_, false, network) / both,
          planning::HeadroomFor(upward, network->capacities()).rate / both};
}

bool PlannedJob::UsesAny(const planning::Usage& links) const {
  return std::ranges::any_of(links, [&](const planning::Use& link) {
    return std::ranges::binary_search(*layout_.two_way, link.resource, {},
                                      &planning::Use::resource);
  });
}

void PlannedJob::AddPlannedLoad(std::span<Rate> load) const {
  planning::AddLoad(*layout_.usage(suits_upward_), layout_.rate, load);
}

}  // namespace banyan::scheduler
