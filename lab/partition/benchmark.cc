// Times the pipeline planner, and holds its plans against proven ones. Prints a line of JSON with
// each figure's samples, for tools/benchmark.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "lab/partition/cases.h"
#include "planning/partition/bisection.h"
#include "planning/partition/partition.h"

namespace banyan::lab {
namespace {

using Samples = std::map<std::string, std::vector<double>>;

constexpr uint32_t kStages = 64;

template <typename Work>
auto Timed(std::vector<double>& seconds, Work work) {
  const absl::Time start = absl::Now();
  auto result = work();
  seconds.push_back(absl::ToDoubleSeconds(absl::Now() - start));
  return result;
}

// Racks of 8 hosts under one spine. Every fourth host is slower.
planning::Topology Racks(std::vector<partition::RankSlot>& slots) {
  planning::Topology topology;
  const auto add = [&](const std::string& name, planning::NodeKind kind, planning::NodeId parent) {
    const planning::NodeId node = topology.AddNode(name, kind).value();
    CHECK_OK(topology.AddLink({parent, node, Rate::Gbps(25), Rate::Gbps(25)}));
    return node;
  };
  const planning::NodeId spine = topology.AddNode("spine", planning::NodeKind::kSwitch).value();
  planning::NodeId leaf = 0;
  for (uint32_t host = 0; host < kStages; ++host) {
    if (host % 8 == 0)
      leaf = add(absl::StrCat("leaf", host / 8), planning::NodeKind::kSwitch, spine);
    slots.push_back(
        {add(absl::StrCat("gpu", host), planning::NodeKind::kHost, leaf), host % 4 == 3 ? 0.7 : 1});
  }
  return topology;
}

void Time(uint32_t layers, Samples& samples) {
  const partition::Profile profile = RandomProfile(1, layers);
  std::vector<partition::RankSlot> slots;
  const planning::Network network(Racks(slots));
  partition::Partition plan;
  for (int repeat = 0; repeat < 5; ++repeat) {
    for (const partition::Schedule schedule :
         {partition::Schedule::kOneFOneB, partition::Schedule::kGPipe}) {
      const char* name = schedule == partition::Schedule::kGPipe ? " gpipe" : " 1f1b";
      plan = Timed(samples[absl::StrCat(layers, name)], [&] {
        return partition::PlanPartition(profile, network, slots,
                                        {.batch = 1024, .schedule = schedule})
            .value();
      });
    }
  }
  const partition::Workload workload = partition::Workload::Make(profile, plan.terms).value();
  const partition::Pipeline pipeline(workload, plan.sites, plan.choice.batching);
  const partition::Cuts cuts = Timed(samples[absl::StrCat(layers, " bisection")], [&] {
    return partition::Bisect(pipeline, 1).value_or(partition::Cuts());
  });
  if (layers > 10'000) return;
  const double exact =
      Timed(samples[absl::StrCat(layers, " exact")], [&] { return ExactBottleneck(pipeline, 1); });
  CHECK_LE(std::abs(partition::Bottleneck(pipeline, cuts, 1) / exact - 1), 1e-8);
}

// It holds plans against a branch and bound that is left to finish.
void Survey(uint32_t count, uint32_t layers, uint32_t stages, Samples& samples) {
  std::map<std::string, std::vector<double>> excess;
  for (uint64_t seed = 0; excess["all"].size() < count; ++seed) {
    const Case each = RandomCase(seed, layers, stages);
    const partition::Workload workload =
        partition::Workload::Make(each.profile, each.terms).value();
    const std::vector<partition::Pipeline> pipelines = partition::PipelinesAt(workload, each.sites);
    const double best_s = partition::Search(pipelines, {.proof = INT64_MAX}).choice.step_s;
    if (best_s == partition::kNever) continue;
    for (const auto& [name, budget] : {std::pair("cross", partition::Budget{0, 0, 0}),
                                       {"polished", partition::Budget{.proof = 0}},
                                       {"all", partition::Budget()}}) {
      excess[name].push_back(partition::Search(pipelines, budget).choice.step_s / best_s - 1);
    }
  }
  for (const auto& [name, values] : excess) {
    const auto near = std::ranges::count_if(values, [](double value) { return value <= 0.01; });
    samples[absl::StrCat(layers, " ", name, " near")] = {static_cast<double>(near) / count};
    samples[absl::StrCat(layers, " ", name, " worst")] = {std::ranges::max(values)};
  }
}

}  // namespace
}  // namespace banyan::lab

int main() {
  banyan::lab::Samples samples;
  for (const uint32_t layers : {1000, 10'000, 100'000}) banyan::lab::Time(layers, samples);
  banyan::lab::Survey(1000, 12, 4, samples);
  banyan::lab::Survey(200, 32, 8, samples);
  banyan::lab::Survey(200, 100, 6, samples);
  const auto entry = [](std::string* out, const auto& figure) {
    absl::StrAppend(out, "\"", figure.first, "\": [", absl::StrJoin(figure.second, ", "), "]");
  };
  std::cout << "{" << absl::StrJoin(samples, ", ", entry) << "}\n";
  return 0;
}
