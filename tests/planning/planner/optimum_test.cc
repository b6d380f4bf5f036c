// The planner against an exact method, on seeded graphs of every kind.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "planning/planner/cut_bound.h"
#include "planning/planner/planner.h"
#include "scheduler/fabric/offline.h"
#include "tests/planning/planner/exact.h"
#include "tests/planning/planner/graphs.h"

namespace banyan::planning {
namespace {

enum class Traffic { kBroadcast, kTwoWay, kFreeShares, kFixedShares };

Demand DemandFor(const Topology& topology, Traffic traffic) {
  Demand demand = ToAllWorkers(topology);
  demand.upward = traffic != Traffic::kBroadcast;
  if (traffic >= Traffic::kFreeShares) demand.sources.push_back(demand.receivers.back().node);
  if (traffic == Traffic::kFixedShares) demand.shares = {0.25, 0.75};
  return demand;
}

// Checks the plan, and returns its rate as a part of the optimum, or else of the cut bound.
double Quality(GraphKind kind, GraphSize size, Traffic traffic, int seed, bool exact = true) {
  CAPTURE(kGraphKindNames[static_cast<int>(kind)], seed);
  Network network(RandomGraph(kind, size, seed));
  network.AddExpectedRelays();
  const Demand demand = DemandFor(network.topology(), traffic);
  const Plan plan = PlanTrees(network, demand, network.capacities()).value();
  CHECK_THAT(Fault(network.topology(), {demand}, {plan.trees}), Catch::Matchers::Equals(""));
  CHECK(plan.trees.size() < kMaxTrees + demand.sources.size());
  const Rate bound = std::min(ThinnestCut(network, demand, network.capacities()).rate,
                              HostBound(network, demand, network.capacities()));
  const Rate optimum = exact ? ExactOptimum(network.topology(), demand) : bound;
  CHECK(optimum <= bound * 1.0001);
  CHECK(TotalRate(plan.trees) <= optimum * 1.0001);
  return TotalRate(plan.trees) / optimum;
}

void CheckEveryKind(GraphSize size, Traffic traffic, int seeds, double least) {
  for (size_t kind = 0; kind < kGraphKindNames.size(); ++kind) {
    for (int seed = 0; seed < seeds; ++seed) {
      CAPTURE(kGraphKindNames[kind], seed);
      CHECK(Quality(static_cast<GraphKind>(kind), size, traffic, seed) >= least);
    }
  }
}

TEST_CASE("A broadcast gets 98% of the optimum") {
  CheckEveryKind({4, 4, 2}, Traffic::kBroadcast, 20, 0.98);
  CheckEveryKind({8, 8, 1}, Traffic::kBroadcast, 4, 0.98);
}

TEST_CASE("A two-way round gets 98% of the optimum, from one shard or two") {
  for (const Traffic traffic : {Traffic::kTwoWay, Traffic::kFreeShares, Traffic::kFixedShares}) {
    CheckEveryKind({3, 3, 2}, traffic, 12, 0.98);
  }
}

TEST_CASE("A stated rate just below the optimum is granted, and one just above is refused") {
  for (size_t kind = 0; kind < kGraphKindNames.size(); ++kind) {
    for (int seed = 0; seed < 6; ++seed) {
      CAPTURE(kGraphKindNames[kind], seed);
      Network network(RandomGraph(static_cast<GraphKind>(kind), {3, 3, 2}, seed));
      network.AddExpectedRelays();
      Demand demand = ToAllWorkers(network.topology());
      const Rate optimum = ExactOptimum(network.topology(), demand);
      demand.rate = optimum * 0.99;
      const Plan plan = PlanTrees(network, demand, network.capacities()).value();
      CHECK(std::abs(TotalRate(plan.trees) / optimum - 0.99) < 1e-9);
      CHECK_THAT(Fault(network.topology(), {demand}, {plan.trees}), Catch::Matchers::Equals(""));
      demand.rate = optimum * 1.001;
      CHECK(absl::IsResourceExhausted(PlanTrees(network, demand, network.capacities()).status()));
    }
  }
}

Demand AnyDemand(const Topology& topology, std::mt19937& random) {
  std::vector<Receiver> hosts = ToAllWorkers(topology).receivers;
  std::ranges::shuffle(hosts, random);
  Demand demand{
      .sources = {hosts.back().node},
      .receivers = {hosts.begin(), hosts.begin() + 1 + random() % 5},
      .upward = random() % 3 == 0,
      .combine = random() % 4 != 0,
      .routing = random() % 4 == 0 ? static_cast<Routing>(random() % 3) : Routing::kPathAware,
      .seed = random()};
  if (random() % 4 == 0) demand.sources.push_back(hosts.front().node);
  if (random() % 5 != 0) demand.rate = Rate::Gbps(static_cast<double>(1 + random() % 20));
  if (random() % 4 == 0) demand.payload_bytes = kKiB << (random() % 20);
  return demand;
}

TEST_CASE("Demands of every sort, served in a row until links are full, overbook nothing") {
  int granted = 0;
  int refused = 0;
  for (size_t kind = 0; kind < kGraphKindNames.size(); ++kind) {
    for (int seed = 0; seed < 6; ++seed) {
      CAPTURE(kGraphKindNames[kind], seed);
      Network network(RandomGraph(static_cast<GraphKind>(kind), {3, 4, 3}, seed));
      network.AddExpectedRelays();
      scheduler::OfflinePlanner planner(network);
      std::mt19937 random(seed);
      std::vector<Demand> demands;
      std::vector<Packing> plans;
      for (int request = 0; request < 25; ++request) {
        demands.push_back(AnyDemand(network.topology(), random));
        const absl::StatusOr<Plan> plan = planner.Reserve(demands.back());
        plans.push_back(plan.ok() ? plan->trees : Packing());
        ++(plan.ok() ? granted : refused);
        CHECK((plan.ok() || plan.status().message().ends_with(" full") ||
               plan.status().message().find(" full at ") != std::string_view::npos));
      }
      CHECK_THAT(Fault(network.topology(), demands, plans), Catch::Matchers::Equals(""));
    }
  }
  CHECK(granted > 300);
  CHECK(refused > 300);
}

// The figures in docs/planning.md. It is slow, and so runs only when named.
TEST_CASE("Survey", "[.]") {
  const auto survey = [](GraphKind kind, GraphSize size, int seeds, bool exact) {
    std::vector<double> qualities(seeds);
    for (int seed = 0; seed < seeds; ++seed) {
      qualities[seed] = Quality(kind, size, Traffic::kBroadcast, seed, exact);
    }
    std::ranges::sort(qualities);
    std::printf("%2d x %2d %-14s %3d graphs: worst %.1f%%, median %.1f%% of the %s\n", size.spines,
                size.leaves, std::string(kGraphKindNames[static_cast<int>(kind)]).c_str(), seeds,
                100 * qualities.front(), 100 * qualities[seeds / 2],
                exact ? "optimum" : "cut bound");
  };
  for (size_t kind = 0; kind < kGraphKindNames.size(); ++kind) {
    survey(static_cast<GraphKind>(kind), {4, 4, 2}, 200, true);
    survey(static_cast<GraphKind>(kind), {8, 8, 1}, 50, true);
  }
  for (const GraphKind kind : {GraphKind::kFailedLinks, GraphKind::kMixedSpeeds}) {
    for (const GraphSize size : {GraphSize{8, 16, 1}, {12, 12, 1}, {16, 16, 1}, {16, 64, 1}}) {
      survey(kind, size, 10, false);
    }
  }
}

}  // namespace
}  // namespace banyan::planning
