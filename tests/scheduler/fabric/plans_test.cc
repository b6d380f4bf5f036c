// A job's trees of processes, and when they change.
#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <ranges>
#include <set>

#include "scheduler/fabric/plan_shape.h"
#include "tests/scheduler/fabric/support.h"

namespace banyan::scheduler {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using Role = TreeVertex::Role;

constexpr planning::SpineLeaf kNoRelays{.spine_relays = false, .leaf_relays = false};

size_t Children(const JobTree& tree, uint32_t parent) {
  return std::ranges::count(tree.vertices.begin() + 1, tree.vertices.end(), parent,
                            &TreeVertex::parent);
}

std::set<std::string> Relays(const JobPlan& plan) {
  std::set<std::string> relays;
  for (const std::vector<JobTree>& trees : plan.trees) {
    for (const JobTree& tree : trees) {
      for (const TreeVertex& vertex : tree.vertices) {
        if (vertex.role == Role::kRelay) relays.insert(vertex.node);
      }
    }
  }
  return relays;
}

void CheckTree(const JobTree& tree, const JobShape& shape, uint32_t shard) {
  CHECK(tree.rate > Rate());
  CHECK((tree.vertices[0].role == Role::kShard && tree.vertices[0].index == shard));
  std::set<Rank> ranks;
  std::set<std::string> relays;
  for (uint32_t i = 1; i < tree.vertices.size(); ++i) {
    const TreeVertex& vertex = tree.vertices[i];
    REQUIRE(vertex.parent < i);
    if (vertex.role == Role::kRelay) {
      REQUIRE((relays.insert(vertex.node).second && Children(tree, i) > 0));
    } else {
      REQUIRE((ranks.insert(vertex.index).second &&
               vertex.node == shape.worker_nodes.at(vertex.index)));
    }
  }
  CHECK(ranks.size() == shape.worker_nodes.size());
}

// What job_plan.h promises.
void CheckPlan(const JobPlan& plan, const JobShape& shape) {
  REQUIRE(plan.trees.size() == shape.shard_nodes.size());
  std::vector<Rate> rates(plan.trees.size());
  Rate total;
  for (uint32_t shard = 0; shard < rates.size(); ++shard) {
    REQUIRE(!plan.trees[shard].empty());
    for (const JobTree& tree : plan.trees[shard]) {
      CheckTree(tree, shape, shard);
      rates[shard] += tree.rate;
      total += tree.rate;
    }
  }
  for (size_t shard = 0; shard < rates.size(); ++shard) {
    CHECK(rates[shard] / total == Approx(plan.shares[shard]).margin(1e-5));
  }
}

TEST_CASE("Plans are sound for every routing and placement") {
  const std::vector<JobShape> shapes = {
      Shape("ps0", "gpu[0-7]"),      Shape("ps0,ps0,gpu7", "gpu[0-7],gpu[0-7]"),
      Shape("gpu[0-7]", "gpu[0-7]"), Shape("gpu0,gpu0", "gpu0,gpu0,gpu0"),
      Shape("gpu3,ps0", "gpu3"),     Shape("ps0", "gpu3,gpu3")};
  for (JobShape shape : shapes) {
    for (int variant = 0; variant < 3 * 2 * 5; ++variant) {
      CAPTURE(shape.shard_nodes, shape.worker_nodes, variant);
      shape.routing = static_cast<Routing>(variant % 3);
      shape.combine = variant % 2 == 0;
      shape.model_bytes = variant % 5 == 0 ? kMiB : kGiB;
      const int relays = variant / 6;
      const std::unique_ptr<Fabric> fabric =
          relays == 4 ? std::make_unique<Fabric>(std::nullopt, kLease, 1)
                      : StartFabric({.spine_relays = relays % 2 == 1, .leaf_relays = relays >= 2});
      REQUIRE(fabric->AddJob(kA, shape).ok());
      CHECK(Ask(*fabric, kA).share == 1);
      CheckPlan(fabric->plan(kA), shape);
      CHECK(Ask(*fabric, kA, {.upward = false}).share > 0.99);
      CheckPlan(fabric->plan(kA), shape);
    }
  }
}

TEST_CASE("Behind relays, a shard has one child and every link carries one copy") {
  for (const std::optional<Rate> cap : {std::optional<Rate>(), std::optional(Rate::Gbps(1000))}) {
    const planning::Topology topology = lab::SpineLeafTopology({});
    Fabric fabric(topology, kLease, 1);
    for (const std::string& relay : topology.RelayNames()) fabric.AddRelay(relay, cap);
    JobShape shape = Shape("ps0,gpu7", "gpu[0-7],gpu[0-7]");
    shape.model_bytes = kGiB;
    REQUIRE(fabric.AddJob(kA, shape).ok());
    CHECK(Ask(fabric, kA).share == 1);
    CHECK(GrantedGbps(fabric, kA) == Approx(100));
    for (const std::vector<JobTree>& trees : fabric.plan(kA).trees) {
      REQUIRE(trees.size() == 1);
      CHECK(Children(trees[0], 0) == 1);
      CHECK(trees[0].vertices.size() == 1 + 4 + 1 + 16);
    }
    CHECK(fabric.plan(kA).trees[0][0].vertices[1].node == "leaf0");
  }
}

TEST_CASE("Unicast, and a job on one node, are stars") {
  const std::unique_ptr<Fabric> fabric = StartFabric({});
  JobShape unicast = Shape("ps0", "gpu[0-4],gpu[0-4]");
  unicast.routing = Routing::kUnicast;
  REQUIRE(fabric->AddJob(kA, unicast).ok());
  REQUIRE(fabric->AddJob(kB, Shape("gpu7", "gpu7,gpu7,gpu7")).ok());
  CHECK(Children(fabric->plan(kA).trees[0][0], 0) == 10);
  CHECK(fabric->plan(kA).trees[0][0].rate == Rate::Gbps(10));
  CHECK(Children(fabric->plan(kB).trees[0][0], 0) == 3);
}

TEST_CASE("A late relay changes the plan at the next round, and only a change raises the epoch") {
  const std::unique_ptr<Fabric> fabric = StartFabric(kNoRelays);
  REQUIRE(fabric->AddJob(kA, Shape("ps0", "gpu[0-7]")).ok());
  CHECK(Ask(*fabric, kA).share == 1);
  for (const char* relay : {"spine0", "leaf0", "leaf1", "leaf2", "leaf3"})
    fabric->AddRelay(relay, {});
  CHECK(Ask(*fabric, kA, {.widen = true}).share == 1);
  CHECK(fabric->plan(kA).epoch == 1);
  CHECK(Ask(*fabric, kA).share == 1);
  CHECK(fabric->plan(kA).epoch == 2);
  CHECK(GrantedGbps(*fabric, kA) == Approx(100));
  fabric->AddRelay("spine1", {});
  CHECK(Ask(*fabric, kA, {.upward = false}).share == 1);
  CHECK(fabric->plan(kA).epoch == 2);
  fabric->RemoveRelay("spine0");
  CHECK(Ask(*fabric, kA).share == 1);
  CHECK(fabric->plan(kA).epoch == 3);
  CHECK(Relays(fabric->plan(kA)) ==
        std::set<std::string>{"leaf0", "leaf1", "leaf2", "leaf3", "spine1"});
}

TEST_CASE("Without relays a pull gets the full rate, and mixed rounds settle on one plan") {
  const std::unique_ptr<Fabric> fabric = StartFabric(kNoRelays);
  REQUIRE(fabric->AddJob(kA, Shape("ps0", "gpu[0-7]")).ok());
  Ask(*fabric, kA, {.upward = false});
  CHECK(GrantedGbps(*fabric, kA) == Approx(100));
  CHECK(Ask(*fabric, kA, {.widen = true}).share == 0.5);
  for (int round = 0; round < 20; ++round) Ask(*fabric, kA, {.upward = round % 2 == 1});
  CHECK(fabric->plan(kA).epoch == 3);
  CHECK(GrantedGbps(*fabric, kA) == Approx(100.0 * 9 / 16).epsilon(0.01));
}

TEST_CASE("A job follows links that go down and come back, and waits while it is cut off") {
  const std::unique_ptr<Fabric> fabric = StartFabric({.spine_rate = Rate::Gbps(50)});
  REQUIRE(fabric->AddJob(kA, Shape("ps0", "gpu[0-7]")).ok());
  Ask(*fabric, kA);
  REQUIRE(fabric->SetLinkState("leaf3", "spine0", planning::LinkState::kDrained).ok());
  CHECK(fabric->Poll(kStart).empty());
  CHECK(GrantedGbps(*fabric, kA) == Approx(100));
  Ask(*fabric, kA);
  CHECK(GrantedGbps(*fabric, kA) == Approx(50));

  REQUIRE(fabric->SetLinkState("spine1", "leaf3", planning::LinkState::kDown).ok());
  CHECK_THAT(Ask(*fabric, kA).reason, ContainsSubstring("gpu6 cannot be reached") &&
                                          ContainsSubstring("leaf3 - spine1 is down"));
  CHECK(!fabric->Granted(kA));
  REQUIRE(fabric->SetLinkState("spine0", "leaf3", planning::LinkState::kUp).ok());
  CHECK(fabric->NextDeadline() <= kStart);
  CHECK(fabric->Poll(kStart).at(0).share == 1);
  CHECK(
      absl::IsInvalidArgument(fabric->SetLinkState("leaf0", "leaf1", planning::LinkState::kDown)));
}

TEST_CASE("A new topology takes effect between rounds, unless a job could not go on") {
  const std::unique_ptr<Fabric> fabric = StartFabric({});
  REQUIRE(fabric->AddJob(kA, Shape("ps0", "gpu[0-7]")).ok());
  REQUIRE(fabric->SetLinkState("leaf1", "spine1", planning::LinkState::kDrained).ok());
  Ask(*fabric, kA);
  CHECK_THAT(fabric->ReplaceTopology(lab::SpineLeafTopology({.leaves = 3})).ToString(),
             ContainsSubstring("'gpu6'"));
  CHECK(fabric->ResolveHost("gpu6.example.org").value() == "gpu6");

  REQUIRE(
      fabric->ReplaceTopology(lab::SpineLeafTopology({.spines = 3, .spine_rate = Rate::Gbps(10)}))
          .ok());
  CHECK(fabric->Poll(kStart).at(0).share.value_or(0) == Approx(0.1));
  Ask(*fabric, kA);
  // The drained link stays drained, and the new spine helps although it has no relay.
  CHECK(GrantedGbps(*fabric, kA) > 10.1);
  CHECK(std::ranges::count(fabric->Loads(), planning::LinkState::kDrained, &LinkLoad::state) == 2);
}

TEST_CASE("Jobs on different hosts take different spines") {
  const std::unique_ptr<Fabric> fabric = StartFabric({});
  REQUIRE(fabric->AddJob(kA, Shape("gpu0", "gpu[2,4,6]")).ok());
  REQUIRE(fabric->AddJob(kB, Shape("gpu1", "gpu[3,5,7]")).ok());
  CHECK(Ask(*fabric, kA).share == 1);
  CHECK(Ask(*fabric, kB).share == 1);
  CHECK(fabric->plan(kA).epoch == 1);
}

TEST_CASE("A job that cannot run is refused by name") {
  const std::unique_ptr<Fabric> fabric = StartFabric({});
  CHECK_THAT(fabric->AddJob(kA, Shape("ps0", "gpu9")).ToString(), ContainsSubstring("'gpu9'"));
  JobShape greedy = Shape("gpu[0-1]", "gpu[0-1]");
  greedy.min_rate = Rate::Gbps(150);
  CHECK_THAT(fabric->AddJob(kA, greedy).ToString(),
             ContainsSubstring("link gpu0 -> leaf0 is full"));
  greedy.weight = 0;
  CHECK_THAT(fabric->AddJob(kA, greedy).ToString(), ContainsSubstring("weight"));
  CHECK(absl::IsNotFound(Ask(*fabric, kA).error));
}

TEST_CASE("A hop gets several connections where it is fast, or crosses equal-cost paths") {
  const auto flows = [](const planning::SpineLeaf& shape) {
    const std::unique_ptr<Fabric> fabric = StartFabric(shape);
    REQUIRE(fabric->AddJob(kA, Shape("ps0", "gpu2")).ok());
    std::set<uint32_t> counts;
    for (const TreeVertex& vertex : fabric->plan(kA).trees[0][0].vertices | std::views::drop(1)) {
      counts.insert(vertex.flows.hashed);
    }
    return counts;
  };
  CHECK(flows({.host_rate = Rate::Gbps(25)}) == std::set{1U});
  CHECK(flows({.host_rate = Rate::Gbps(100)}) == std::set{4U});
  CHECK(flows({.host_rate = Rate::Gbps(400), .spine_rate = Rate::Gbps(400)}) == std::set{4U});
  CHECK(flows({.host_rate = Rate::Gbps(25), .spine_relays = false, .leaf_relays = false}) ==
        std::set{8U});
  CHECK(flows({.host_rate = Rate::Gbps(10), .spine_relays = false, .leaf_relays = false}) ==
        std::set{4U});
  CHECK(flows({.host_rate = Rate::Gbps(1), .spine_relays = false, .leaf_relays = false}) ==
        std::set{1U});
}

TEST_CASE("Many small hops need few connections, and each chunk waits its turn among them") {
  const std::unique_ptr<Fabric> plain = StartFabric({.spare_hosts = 8,
                                                     .host_rate = Rate::Gbps(10),
                                                     .spine_rate = Rate::Gbps(20),
                                                     .spine_relays = false,
                                                     .leaf_relays = false});
  REQUIRE(plain->AddJob(kA, Shape("ps[0-7]", "gpu[0-7]")).ok());
  const JobPlan& stars = plain->plan(kA);
  const auto flows = [](const TreeVertex& vertex) { return vertex.flows.hashed; };
  CHECK(flows(std::ranges::max(stars.trees[0][0].vertices, {}, flows)) == 2);
  CHECK(TurnsOnPath(stars) == Approx(8).epsilon(0.02));
  CHECK(DutyOfBusiest(stars) == Approx(0.125).epsilon(0.02));

  const std::unique_ptr<Fabric> relayed =
      StartFabric({.host_rate = Rate::Gbps(10), .spine_rate = Rate::Gbps(10)});
  REQUIRE(relayed->AddJob(kA, Shape("ps0", "gpu[0-7]")).ok());
  CHECK(TurnsOnPath(relayed->plan(kA)) == Approx(4));
  CHECK(DutyOfBusiest(relayed->plan(kA)) == Approx(1));
}

TEST_CASE("A job does not change to trees for pulling on which its minimum could not go upward") {
  const std::unique_ptr<Fabric> fabric = StartFabric(kNoRelays);
  JobShape shape = Shape("gpu[0-7]", "gpu[0-7]");
  shape.model_bytes = 256 * kMiB;
  shape.min_rate = Rate::Gbps(56);
  REQUIRE(fabric->AddJob(kA, shape).ok());
  for (int round = 0; round < 3; ++round) {
    Ask(*fabric, kA, {.upward = false});
    Ask(*fabric, kA, {.averages = false});
    CHECK(GrantedGbps(*fabric, kA) >= 56);
  }
}

TEST_CASE("Rounds in which one worker sends keep the trees for pulling") {
  const std::unique_ptr<Fabric> fabric = StartFabric(kNoRelays);
  JobShape shape = Shape("ps0", "gpu[0-7]");
  shape.model_bytes = kGiB;
  REQUIRE(fabric->AddJob(kA, shape).ok());
  Ask(*fabric, kA, {.upward = false});
  const uint64_t epoch = fabric->plan(kA).epoch;
  for (int round = 0; round < 3; ++round) {
    Ask(*fabric, kA, {.averages = false});
    Ask(*fabric, kA, {.upward = false});
    CHECK(GrantedGbps(*fabric, kA) == Approx(100));
  }
  CHECK(fabric->plan(kA).epoch == epoch);
}

}  // namespace
}  // namespace banyan::scheduler
