// Cases whose answers can be worked out by hand.
#include "planning/planner/planner.h"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <string>

#include "lab/planning/workloads.h"
#include "planning/topology/topology_file.h"
#include "tests/planning/planner/exact.h"
#include "tests/planning/planner/graphs.h"

namespace banyan::planning {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

absl::StatusOr<Plan> TryPlan(const Topology& topology, const Demand& demand) {
  Network network(topology);
  network.AddExpectedRelays();
  return PlanTrees(network, demand, network.capacities());
}

Plan CheckedPlan(const Topology& topology, const Demand& demand) {
  Plan plan = TryPlan(topology, demand).value();
  CHECK_THAT(Fault(topology, {demand}, {plan.trees}), Catch::Matchers::Equals(""));
  return plan;
}

double Gbps(const Plan& plan) { return TotalRate(plan.trees) / Rate::Gbps(1); }

Topology WithoutRelays(SpineLeaf shape) {
  shape.spine_relays = shape.leaf_relays = false;
  return lab::SpineLeafTopology(shape);
}

void SetState(Topology& topology, const std::string& a, const std::string& b, LinkState state) {
  topology.SetLinkState(topology.FindLink(*topology.Resolve(a), *topology.Resolve(b)).value_or(0),
                        state);
}

TEST_CASE("Thin spines add up, on no more trees than that takes") {
  for (const auto& [spine_gbps, trees] : {std::pair(100, 1U), {50, 2U}, {20, 5U}}) {
    const Topology topology =
        lab::SpineLeafTopology({.spines = 6, .spine_rate = Rate::Gbps(spine_gbps)});
    const Plan plan = CheckedPlan(topology, DemandBetween(topology, "ps0", "gpu[0-7]"));
    CHECK(Gbps(plan) == Approx(100));
    CHECK(plan.trees.size() == trees);
    CHECK(Depth(plan.trees) == 4);
  }
}

TEST_CASE("Where no spine reaches every leaf, trees turn around at a leaf") {
  Topology topology =
      lab::SpineLeafTopology({.spines = 5, .leaves = 5, .spine_rate = Rate::Gbps(10)});
  for (const std::string i : {"0", "1", "2", "3", "4"}) {
    SetState(topology, "leaf" + i, "spine" + i, LinkState::kDown);
  }
  CHECK(Gbps(CheckedPlan(topology, DemandBetween(topology, "ps0", "gpu[0-9]"))) == Approx(40));
}

TEST_CASE("Without relays, one chain enters each rack once") {
  const Topology topology = WithoutRelays({.hosts_per_leaf = 4, .spine_rate = Rate::Gbps(50)});
  const Plan plan = CheckedPlan(topology, DemandBetween(topology, "ps0", "gpu[00-15]"));
  CHECK(Gbps(plan) == Approx(100));
  REQUIRE(plan.trees.size() == 1);
  CHECK(Crossings(Network(topology), plan.trees[0].usage) == Approx(2 * 16 + 2 * 3));
}

TEST_CASE("A shard beside each of n workers moves 2(n-1)/n models a link, on one tree each") {
  const Topology topology = WithoutRelays({.spines = 8, .leaves = 8, .hosts_per_leaf = 8});
  Demand demand = DemandBetween(topology, "gpu[00-63]", "gpu[00-63]");
  demand.upward = true;
  const Plan plan = CheckedPlan(topology, demand);
  CHECK(Gbps(plan) == Approx(100.0 * 64 / 126).epsilon(0.01));
  CHECK(plan.trees.size() == 64);
  for (const double share : plan.shares) CHECK(share == Approx(1.0 / 64));
}

TEST_CASE("A shard on a spare host takes more than one beside a worker") {
  const Topology topology = WithoutRelays({.leaves = 1, .hosts_per_leaf = 4, .spare_hosts = 2});
  Demand demand = DemandBetween(topology, "ps[0-1],gpu[0-3]", "gpu[0-3]");
  demand.upward = true;
  const Plan plan = CheckedPlan(topology, demand);
  CHECK(Gbps(plan) == Approx(ExactOptimum(topology, demand) / Rate::Gbps(1)).epsilon(0.01));
  CHECK(plan.shares[0] + plan.shares[1] > 2 * (plan.shares[2] + plan.shares[3]));

  // With relays the workers' links set the rate, so nothing is gained by uneven shares.
  const Topology relayed =
      lab::SpineLeafTopology({.leaves = 1, .hosts_per_leaf = 4, .spare_hosts = 2});
  for (const double share : CheckedPlan(relayed, demand).shares) CHECK(share == Approx(1.0 / 6));
}

TEST_CASE("A small payload gets a shallow tree, and a large one the full rate") {
  const Topology topology = WithoutRelays({.spines = 16, .leaves = 16, .hosts_per_leaf = 16});
  Demand demand = DemandBetween(topology, "ps0", "gpu[000-255]");
  demand.payload_bytes = 64 * kKiB;
  CHECK(Depth(CheckedPlan(topology, demand).trees) <= 3);
  demand.payload_bytes = kGiB;
  const Plan large = CheckedPlan(topology, demand);
  CHECK(Gbps(large) >= 98);
  CHECK(Depth(large.trees) <= 32);
}

TEST_CASE("A relay's cap and a link's bookable fraction limit the rate") {
  const Topology topology = ParseTopology(R"(
switches: s
hosts: [ps0, "w[0-3]"]
relays: [{nodes: s, throughput: 60G}]
links:
  - {between: [ps0, s], rate: 100G, bookable: 0.2}
  - {between: ["w[0-3]", s], rate: 100G})",
                                          "t")
                                .value();
  Demand demand = ToAllWorkers(topology);
  CHECK(Gbps(CheckedPlan(topology, demand)) == Approx(20));
  demand.routing = Routing::kUnicast;
  CHECK(Gbps(CheckedPlan(topology, demand)) == Approx(5));
}

TEST_CASE("Without combining, the shard's link carries a copy for each worker") {
  for (const Topology& topology : {lab::SpineLeafTopology({}), WithoutRelays({})}) {
    Demand demand = DemandBetween(topology, "ps0", "gpu[0-7]");
    demand.upward = true;
    demand.combine = false;
    CHECK(Gbps(CheckedPlan(topology, demand)) == Approx(100.0 / 8));
  }
}

TEST_CASE("Hosts forward where no switch routes") {
  const Topology topology = ParseTopology(R"(
hosts: [ps0, w0, w1]
links: [{between: [ps0, w0], rate: 10G}, {between: [w0, w1], rate: 5G}])",
                                          "t")
                                .value();
  CHECK(Gbps(CheckedPlan(topology, ToAllWorkers(topology))) == Approx(5));
  CHECK_THAT(TryPlan(topology, DemandBetween(topology, "ps0", "w1")).status().ToString(),
             ContainsSubstring("w1 cannot be reached") && ContainsSubstring("only switches route"));
}

TEST_CASE("A refusal names the link or the host at fault") {
  Topology topology = lab::SpineLeafTopology({.spine_rate = Rate::Gbps(10)});
  Demand demand = DemandBetween(topology, "ps0", "gpu1");
  demand.rate = Rate::Gbps(101);
  CHECK_THAT(TryPlan(topology, demand).status().ToString(), ContainsSubstring("link ps0 -> leaf0"));
  demand = DemandBetween(topology, "ps0", "gpu[0-7]");
  demand.rate = Rate::Gbps(21);
  CHECK_THAT(TryPlan(topology, demand).status().ToString(),
             ContainsSubstring("spine0 -> leaf1, spine1 -> leaf1 are full at 20 Gbit/s"));
  SetState(topology, "gpu5", "leaf2", LinkState::kDrained);
  for (const Routing routing : {Routing::kPathAware, Routing::kRandom, Routing::kUnicast}) {
    demand.routing = routing;
    CHECK(TryPlan(topology, demand).status() ==
          absl::FailedPreconditionError(
              "gpu5 cannot be reached from ps0: the link gpu5 - leaf2 is drained"));
  }
}

TEST_CASE("Random routing is one tree through a uniformly chosen spine") {
  const Topology topology = lab::SpineLeafTopology({.spines = 4});
  Demand demand = DemandBetween(topology, "ps0", "gpu[0-7]");
  demand.routing = Routing::kRandom;
  std::map<std::string, int> chosen;
  for (demand.seed = 0; demand.seed < 800; ++demand.seed) {
    const Plan plan = TryPlan(topology, demand).value();
    REQUIRE(plan.trees.size() == 1);
    REQUIRE(plan.trees[0].vertices.size() == 1 + 4 + 1 + 8);
    ++chosen[topology.name(plan.trees[0].vertices[2].node)];
  }
  for (const char* spine : {"spine0", "spine1", "spine2", "spine3"}) {
    CHECK(chosen[spine] == Approx(200).margin(45));
  }
}

TEST_CASE("Planned load is far more even than a random spine's") {
  const lab::Balance random = lab::MeasureBalance(Routing::kRandom, 12);
  const lab::Balance planned = lab::MeasureBalance(Routing::kPathAware, 12);
  CHECK(planned.deviation / random.deviation <= 0.30);
  CHECK(planned.hottest / random.hottest <= 0.55);
  CHECK(planned.refused == 0);
}

TEST_CASE("2,048 workers get the full rate, with relays or without") {
  const SpineLeaf shape{
      .spines = 16, .leaves = 64, .hosts_per_leaf = 32, .spine_rate = Rate::Gbps(6.25)};
  for (const Topology& topology : {lab::SpineLeafTopology(shape), WithoutRelays(shape)}) {
    const Plan plan = TryPlan(topology, DemandBetween(topology, "ps0", "gpu[0000-2047]")).value();
    CHECK(Gbps(plan) == Approx(100));
    CHECK(plan.trees.size() <= kMaxTrees);
  }
}

}  // namespace
}  // namespace banyan::planning
