#include "planning/partition/partition.h"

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

// Of placements that give the same sites, only the first is a candidate.
absl::StatusOr<std::vector<Candidate>> Candidates(const planning::Network& network,
                                                  const Workload& workload,
                                                  std::span<const RankSlot> slots) {
  SiteSurvey survey(network, workload);
  std::vector<Candidate> candidates;
  absl::Status first_error;
  for (Placement& placement : Placements(network, workload, slots)) {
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

// An Overflow is where filling the stages in turn ends: `layer` finds no room in `stage`.
struct Overflow {
  uint32_t stage = 0;
  uint32_t first = 0;
  uint32_t layer = 0;
  const Candidate* candidate = nullptr;
};

Overflow FillInTurn(const Workload& workload, const Candidate& candidate) {
  const Pipeline pipeline(workload, candidate.sites, workload.batchings().back());
  const uint32_t last = pipeline.stages() - 1;
  for (uint32_t stage = 0, end = 0;; ++stage) {
    const uint32_t first = end;
    const uint32_t most = pipeline.layers() - (last - stage);
    while (end < most && pipeline.Fits(stage, pipeline.Cost(stage, first, end + 1))) ++end;
    if (end == first || stage == last)
      return {stage, first, std::min(end, pipeline.layers() - 1), &candidate};
  }
}

// Names a layer that no host could hold, or else the one at which the best placement is full. Both
// are with the smallest micro-batches.
absl::Status NoRoom(const Profile& profile, const planning::Topology& topology,
                    const Workload& workload, std::span<const RankSlot> slots,
                    std::span<const Candidate> candidates) {
  const Pipeline pipeline(workload, candidates.front().sites, workload.batchings().back());
  const auto refuse = [&](const Overflow& at, const std::string& room) {
    return Invalid(
        "the model does not fit: ", DescribeLayer(at.layer, profile.layers[at.layer].name),
        at.layer == at.first
            ? ", alone,"
            : absl::StrCat(", after the ", Counted(at.layer - at.first, "layer"), " before it,"),
        " would bring stage ", at.stage, " to ",
        MemoryText(pipeline.Cost(at.stage, at.first, at.layer + 1).memory_bytes), ", and ", room,
        ". That is with ", workload.terms().parameter_copies, " copies of the parameters, and ",
        pipeline.InFlight(at.stage), " micro-batches of ", pipeline.batching().size, " in flight");
  };
  const double max_bytes = std::ranges::max(slots, {}, &RankSlot::memory_bytes).memory_bytes;
  for (uint32_t layer = 0; layer < pipeline.layers(); ++layer) {
    const uint32_t latest = std::min(layer, pipeline.stages() - 1);
    if (pipeline.Cost(latest, layer, layer + 1).memory_bytes > max_bytes)
      return refuse({latest, layer, layer}, "no host has more than " + MemoryText(max_bytes));
  }
  Overflow furthest = FillInTurn(workload, candidates.front());
  for (const Candidate& candidate : candidates.subspan(1)) {
    if (const Overflow own = FillInTurn(workload, candidate); own.layer > furthest.layer)
      furthest = own;
  }
  const RankSlot slot =
      std::ranges::min(furthest.candidate->placement[furthest.stage], {}, &RankSlot::memory_bytes);
  return refuse(furthest, absl::StrCat(Quoted(topology.name(slot.host)), " has ",
                                       MemoryText(slot.memory_bytes),
                                       ", in the best placement that was tried"));
}

Choice MedianOfRandom(std::span<const Pipeline> pipelines) {
  const uint32_t layers = pipelines.front().layers();
  std::vector<Choice> choices;
  for (int draw = 0; draw < kRandomSplits; ++draw) {
    // The loop is Floyd's algorithm for drawing a random subset.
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

absl::StatusOr<Partition> PlanPartition(const Profile& profile, const planning::Network& network,
                                        std::span<const RankSlot> slots, Terms terms) {
  if (slots.empty() || slots.size() % terms.replicas != 0) {
    return Invalid(Counted(slots.size(), "rank"), " cannot make stages of ",
                   Counted(terms.replicas, "replica"), " each; change --hosts or --replicas");
  }
  terms.stages = slots.size() / terms.replicas;
  if (terms.stages > kMaxStages)
    return Invalid(terms.stages, " stages are more than the limit of ", kMaxStages);
  BANYAN_ASSIGN_OR_RETURN(const Workload workload, Workload::Make(profile, terms));
  BANYAN_ASSIGN_OR_RETURN(const std::vector<Candidate> candidates,
                          Candidates(network, workload, slots));

  Budget share;
  for (int64_t* part : {&share.trips, &share.polish, &share.proof, &share.cross})
    *part /= std::ssize(candidates);
  Found best;
  const Candidate* chosen = nullptr;
  for (const Candidate& candidate : candidates) {
    Found found = Search(PipelinesAt(workload, candidate.sites), share);
    if (found.choice.step_s >= best.choice.step_s * (1 - kSameTime)) continue;
    best = std::move(found);
    chosen = &candidate;
  }
  if (chosen == nullptr) return NoRoom(profile, network.topology(), workload, slots, candidates);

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
