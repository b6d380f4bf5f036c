#include "scheduler/partition/partition.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/random.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::partition {
namespace {

struct Candidate {
  Placement placement;
  std::vector<Site> sites;
};

// Of placements that give the same sites, the first.
absl::StatusOr<std::vector<Candidate>> Candidates(const Network& network, const Workload& workload,
                                                  std::span<const Seat> seats) {
  SiteSurvey survey(network, workload);
  std::vector<Candidate> candidates;
  absl::Status first_error;
  for (Placement& placement : Placements(network, seats, workload.terms().replicas)) {
    absl::StatusOr<std::vector<Site>> sites = survey.SitesOf(placement);
    first_error.Update(sites.status());
    if (sites.ok() && std::ranges::find(candidates, *sites, &Candidate::sites) == candidates.end())
      candidates.push_back({std::move(placement), *std::move(sites)});
  }
  if (candidates.empty()) return first_error;
  return candidates;
}

std::string MemoryText(double bytes) {
  return FormatSize(static_cast<uint64_t>(std::min(bytes, 1e19)));
}

// Fills the stages in turn, with the smallest micro-batches, and names the layer where that ends.
absl::Status NoRoom(const Profile& profile, const Workload& workload, std::span<const Site> sites) {
  const Pipeline pipeline(workload, sites, workload.batchings().back());
  const uint32_t last = pipeline.stages() - 1;
  uint32_t first = 0;
  uint32_t end = 0;
  uint32_t stage = 0;
  for (;; ++stage) {
    first = end;
    const uint32_t most = pipeline.layers() - (last - stage);
    while (end < most && pipeline.Fits(stage, pipeline.Cost(stage, first, end + 1))) ++end;
    if (end == first || stage == last) break;
  }
  end = std::min(end, pipeline.layers() - 1);
  return Invalid(
      "the model does not fit: ", DescribeLayer(end, profile.layers[end].name),
      end == first ? ", alone"
                   : absl::StrCat(", after the ", Counted(end - first, "layer"), " before it,"),
      " would bring stage ", stage, " to ",
      MemoryText(pipeline.Cost(stage, first, end + 1).memory_bytes), ", and it has ",
      MemoryText(sites[stage].memory_bytes), ". That is with ", workload.terms().parameter_copies,
      " copies of the parameters, and ", pipeline.InFlight(stage), " micro-batches of ",
      pipeline.batching().size, " in flight");
}

Choice MedianOfRandom(std::span<const Pipeline> pipelines) {
  const uint32_t layers = pipelines.front().layers();
  std::vector<Choice> choices;
  for (int draw = 0; draw < kRandomSplits; ++draw) {
    // Floyd's way to draw a subset.
    std::set<uint32_t> cuts = {0, layers};
    for (uint32_t most = layers - pipelines.front().stages() + 1; most < layers; ++most) {
      if (!cuts.insert(1 + RandomBits(draw, most) % most).second) cuts.insert(most);
    }
    Choice choice = BestBatching(pipelines, {cuts.begin(), cuts.end()});
    if (!choice.cuts.empty()) choices.push_back(std::move(choice));
  }
  std::ranges::stable_sort(choices, {}, &Choice::step_s);
  return choices.empty() ? Choice() : choices[choices.size() / 2];
}

}  // namespace

absl::StatusOr<Partition> PlanPartition(const Profile& profile, const Network& network,
                                        std::span<const Seat> seats, Terms terms) {
  if (seats.empty() || seats.size() % terms.replicas != 0) {
    return Invalid(Counted(seats.size(), "rank"), " cannot make stages of ",
                   Counted(terms.replicas, "replica"), " each; change --hosts or --replicas");
  }
  terms.stages = seats.size() / terms.replicas;
  if (terms.stages > kMaxStages)
    return Invalid(terms.stages, " stages are more than the limit of ", kMaxStages);
  BANYAN_ASSIGN_OR_RETURN(const Workload workload, Workload::Make(profile, terms));
  BANYAN_ASSIGN_OR_RETURN(const std::vector<Candidate> candidates,
                          Candidates(network, workload, seats));

  Budget share;
  for (int64_t* part : {&share.trips, &share.polish, &share.proof}) *part /= std::ssize(candidates);
  Found best;
  const Candidate* chosen = nullptr;
  for (const Candidate& candidate : candidates) {
    Found found = Search(PipelinesAt(workload, candidate.sites), share);
    if (found.choice.step_s >= best.choice.step_s * (1 - kSameTime)) continue;
    best = std::move(found);
    chosen = &candidate;
  }
  if (chosen == nullptr) return NoRoom(profile, workload, candidates.front().sites);

  const std::vector<Pipeline> pipelines = PipelinesAt(workload, chosen->sites);
  return Partition{terms,
                   chosen->placement,
                   chosen->sites,
                   best.choice,
                   Pipeline(workload, chosen->sites, best.choice.batching).Costs(best.choice.cuts),
                   best.exact,
                   BestBatching(pipelines, EvenCuts(workload.layers(), terms.stages)),
                   MedianOfRandom(pipelines)};
}

}  // namespace banyan::partition
