// The search against brute force, with a cost model and a simulator that share no code with it.
#include "planning/partition/search.h"

#include <algorithm>
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include "lab/partition/cases.h"
#include "planning/partition/bisection.h"

namespace banyan::partition {
namespace {

using lab::Case;
using lab::ExactBottleneck;
using lab::RandomCase;

using Catch::Matchers::WithinRel;

double Between(const Profile& profile, uint32_t layer, uint32_t size, double Sample::* field) {
  const std::vector<Sample>& samples = profile.layers[layer].samples;
  size_t above = 1;
  while (profile.sizes[above] < size) ++above;
  const double low = samples[above - 1].*field;
  return low + (samples[above].*field - low) * (size - profile.sizes[above - 1]) /
                   (profile.sizes[above] - profile.sizes[above - 1]);
}

double Crossing(const std::optional<Passage>& passage, double bytes) {
  if (!passage) return 0;
  return absl::ToDoubleSeconds(passage->delay) +
         bytes * 1514 / 1448 / passage->rate.bytes_per_second();
}

// Each stage works through its own list, for as long as its inputs have come.
double Simulate(Schedule schedule, uint32_t count, const std::vector<StageCost>& costs) {
  struct Stage {
    uint32_t forwards = 0;
    uint32_t backwards = 0;
    double now = 0;
    std::vector<double> activations;  // These are the times at which each has arrived.
    std::vector<double> gradients;
  };
  std::vector<Stage> stages(costs.size());
  stages.front().activations.resize(count);
  stages.back().gradients.resize(count);
  const auto send = [](std::vector<double>& arrivals, double now, double seconds) {
    arrivals.push_back(std::max(now, arrivals.empty() ? 0 : arrivals.back()) + seconds);
  };
  for (size_t at = 0; stages.front().backwards < count; at = (at + 1) % stages.size()) {
    Stage& own = stages[at];
    const size_t most = schedule == Schedule::kGPipe ? count : stages.size() - at;
    if (own.forwards < count && own.forwards - own.backwards < most) {
      if (own.forwards == own.activations.size()) continue;
      own.now = std::max(own.now, own.activations[own.forwards++]) + costs[at].forward_s;
      if (at + 1 < stages.size()) send(stages[at + 1].activations, own.now, costs[at].send_s);
    } else if (own.backwards < own.gradients.size()) {
      own.now = std::max(own.now, own.gradients[own.backwards++]) + costs[at].backward_s;
      if (at > 0) send(stages[at - 1].gradients, own.now, costs[at - 1].send_s);
    }
  }
  double end = 0;
  for (size_t at = 0; at < stages.size(); ++at)
    end = std::max(end, stages[at].now + costs[at].round_s);
  return end;
}

double TrueStep(const Case& each, uint32_t count, const Cuts& cuts) {
  const uint32_t size = each.terms.batch / count;
  std::vector<StageCost> costs;
  for (size_t at = 0; at < each.sites.size(); ++at) {
    const Site& site = each.sites[at];
    StageCost& cost = costs.emplace_back();
    double parameters = 0;
    double saved = 0;
    for (uint32_t layer = cuts[at]; layer < cuts[at + 1]; ++layer) {
      cost.forward_s += Between(each.profile, layer, size, &Sample::forward_s) / site.speed;
      cost.backward_s += Between(each.profile, layer, size, &Sample::backward_s) / site.speed;
      saved += Between(each.profile, layer, size, &Sample::saved_bytes);
      parameters += each.profile.layers[layer].parameter_bytes;
    }
    const size_t held = each.terms.schedule == Schedule::kGPipe ? count : each.sites.size() - at;
    if (4 * parameters + static_cast<double>(held) * saved > site.memory_bytes) return kNever;
    cost.send_s = Crossing(
        site.onward, Between(each.profile, cuts[at + 1] - 1, size, &Sample::activation_bytes));
    cost.round_s = Crossing(site.round, parameters);
  }
  return Simulate(each.terms.schedule, count, costs);
}

double Exhaustive(const Case& each) {
  const uint32_t layers = each.profile.layers.size();
  double best = kNever;
  for (uint32_t mask = 0; mask < 1U << (layers - 1); ++mask) {
    if (std::popcount(mask) + 1U != each.terms.stages) continue;
    Cuts cuts = {0};
    for (uint32_t layer = 1; layer <= layers; ++layer) {
      if (layer == layers || (mask >> (layer - 1) & 1) != 0) cuts.push_back(layer);
    }
    const uint32_t least = each.terms.schedule == Schedule::kGPipe ? 1 : each.terms.stages;
    for (uint32_t count = least; count <= each.terms.batch; ++count) {
      if (each.terms.batch % count == 0 && each.terms.batch / count <= 64)
        best = std::min(best, TrueStep(each, count, cuts));
    }
  }
  return best;
}

TEST_CASE("The search equals an exhaustive one on 1,000 small cases") {
  int fitting = 0;
  int unfit = 0;
  for (uint64_t seed = 0; fitting < 1000; ++seed) {
    CAPTURE(seed);
    const Case each = RandomCase(seed, 5 + seed % 7, 1 + seed % 5);
    const Workload workload = Workload::Make(each.profile, each.terms).value();
    const std::vector<Pipeline> pipelines = PipelinesAt(workload, each.sites);
    const Found found = Search(pipelines);
    const double best = Exhaustive(each);
    REQUIRE(found.exact);
    REQUIRE(found.choice.cuts.empty() == (best == kNever));
    ++(best == kNever ? unfit : fitting);
    if (best == kNever) continue;
    REQUIRE_THAT(found.choice.step_s, WithinRel(best, 1e-7));
    REQUIRE_THAT(TrueStep(each, found.choice.batching.count, found.choice.cuts),
                 WithinRel(best, 1e-7));
    // It has nothing to start from, so that a bound which is too high cannot hide.
    Choice alone;
    int64_t budget = INT64_MAX;
    for (const Pipeline& pipeline : pipelines) REQUIRE(BranchAndBound(pipeline, alone, budget));
    REQUIRE_THAT(alone.step_s, WithinRel(best, 1e-7));
  }
  CHECK(unfit > 10);
}

TEST_CASE("Bisection finds the dynamic program's bottleneck") {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    const Case each = RandomCase(seed, 16 + seed % 61, 1 + seed % 16);
    const Workload workload = Workload::Make(each.profile, each.terms).value();
    const Pipeline pipeline(workload, each.sites,
                            workload.batchings()[seed % workload.batchings().size()]);
    const double weight = seed % 3 == 0 ? 8 : 1;
    const Cuts cuts = Bisect(pipeline, weight).value_or(Cuts());
    const double exact = ExactBottleneck(pipeline, weight);
    REQUIRE(cuts.empty() == (exact == kNever));
    if (cuts.empty()) continue;
    REQUIRE(std::ranges::adjacent_find(cuts, std::greater_equal()) == cuts.end());
    REQUIRE(pipeline.StepTime(cuts) < kNever);
    REQUIRE_THAT(Bottleneck(pipeline, cuts, weight), WithinRel(exact, 1e-8));
  }
}

TEST_CASE("Equal stages with free hops take the textbook's time, and the timeline ends with it") {
  const std::vector<StageCost> stages(4, {.forward_s = 1, .backward_s = 2});
  for (const Schedule schedule : {Schedule::kGPipe, Schedule::kOneFOneB}) {
    CHECK(StepTime(schedule, 8, stages) == (8 + 4 - 1) * 3);
    double end = 0;
    int passes = 0;
    ForEachTask(schedule, 8, stages, [&](const Task& task) {
      end = std::max(end, task.end_s);
      passes += task.kind <= Task::kBackward ? 1 : 0;
    });
    CHECK(end == 33);
    CHECK(passes == 2 * 8 * 4);
  }
}

TEST_CASE("A search that runs out of budget says so, and still beats the even split") {
  Case each = RandomCase(3, 2000, 16);
  for (Site& site : each.sites) site.memory_bytes = kNever;
  const Workload workload = Workload::Make(each.profile, each.terms).value();
  const std::vector<Pipeline> pipelines = PipelinesAt(workload, each.sites);
  const Found found = Search(pipelines);
  CHECK_FALSE(found.exact);
  CHECK(found.choice.step_s < BestBatching(pipelines, EvenCuts(2000, 16)).step_s);
  CHECK_THAT(TrueStep(each, found.choice.batching.count, found.choice.cuts),
             WithinRel(found.choice.step_s, 1e-7));
}

}  // namespace
}  // namespace banyan::partition
