#include "planning/partition/pipeline.h"

namespace banyan::partition {

Pipeline::Pipeline(const Workload& workload, std::span<const Site> sites, const Batching& batching)
    : workload_(&workload), batching_(batching), scratch_(sites.size()) {
  const auto toll = [](const std::optional<Passage>& passage) -> Toll {
    if (!passage) return {};
    return {absl::ToDoubleSeconds(passage->delay),
            absl::ToDoubleSeconds(passage->rate.TimeFor(kGiB)) / kGiB};
  };
  for (const Site& site : sites)
    places_.push_back({1 / site.speed, site.memory_bytes, toll(site.onward), toll(site.round)});
}

StageCost Pipeline::Rest(uint32_t first) const {
  const Sample low = workload_->UpTo(batching_, first);
  const Sample high = workload_->UpTo(batching_, layers());
  return {high.forward_s - low.forward_s, high.backward_s - low.backward_s};
}

std::vector<StageCost> Pipeline::Costs(const Cuts& cuts) const {
  std::vector<StageCost> costs(stages());
  for (uint32_t at = 0; at < stages(); ++at) costs[at] = Cost(at, cuts[at], cuts[at + 1]);
  return costs;
}

// Returns whether all stages fit.
bool Pipeline::CostIntoScratch(const Cuts& cuts) const {
  for (uint32_t at = 0; at < stages(); ++at) {
    scratch_[at] = Cost(at, cuts[at], cuts[at + 1]);
    if (!Fits(at, scratch_[at])) return false;
  }
  return true;
}

double Pipeline::StepTime(const Cuts& cuts) const {
  return CostIntoScratch(cuts) ? partition::StepTime(schedule(), batching_.count, scratch_)
                               : kNever;
}

double Pipeline::StepFloor(const Cuts& cuts) const {
  return CostIntoScratch(cuts) ? partition::StepFloor(schedule(), batching_.count, scratch_)
                               : kNever;
}

std::vector<Pipeline> PipelinesAt(const Workload& workload, std::span<const Site> sites) {
  std::vector<Pipeline> pipelines;
  for (const Batching& batching : workload.batchings())
    pipelines.emplace_back(workload, sites, batching);
  return pipelines;
}

Cuts EvenCuts(uint32_t layers, uint32_t stages) {
  Cuts cuts;
  for (uint64_t at = 0; at <= stages; ++at) cuts.push_back(at * layers / stages);
  return cuts;
}

}  // namespace banyan::partition
