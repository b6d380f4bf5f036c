// Seeded programs of collectives on overlapping groups, with and without faults.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_container_properties.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>

#include "tests/collective/sim_world.h"
#include "tests/sim/scenario.h"

namespace banyan::sim {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::IsEmpty;
using collective::Kind;

uint64_t CollectiveSeeds() {
  const char* const wanted = std::getenv("BANYAN_SIM_SEEDS");
  return wanted != nullptr ? std::strtoull(wanted, nullptr, 10) : 60;
}

Planned SumOf(size_t group, uint64_t elements) {
  return {.group = group, .reduction = net::Reduction::kSum, .elements = elements};
}

// One of the faults that may only delay a collective, which ends after a while.
void Disturb(Scenario& scenario, SimWorld& world) {
  Cluster& cluster = scenario.cluster;
  Timeline& timeline = cluster.timeline;
  const auto any_of = [&](const auto& all) { return all[timeline.Below(all.size())]; };
  Process& rank = world.process(timeline.Below(world.size()));
  const std::string relay = any_of(Switches());
  const bool has_relay = scenario.relays.contains(relay) && !scenario.relays[relay]->exited();
  const absl::Duration lasts = absl::Milliseconds(timeline.Below(2) == 0 ? 3 : 2500);
  switch (timeline.Below(8)) {
    case 0:
      if (has_relay) scenario.relays[relay]->Kill();
      break;
    case 1:
      if (has_relay) scenario.relays[relay]->Freeze();
      break;
    case 2: {
      const std::string other = timeline.Below(2) == 0 ? relay : any_of(Names("w", 8));
      if (other == rank.node()) break;
      cluster.Cut(rank.node(), other);
      timeline.RunFor(lasts);
      cluster.Mend(rank.node(), other);
      break;
    }
    case 3:
      cluster.KillScheduler();
      timeline.RunFor(lasts);
      cluster.StartScheduler();
      break;
    case 4:
      if (!rank.exited()) cluster.ResetSession(rank);
      break;
    case 5:
      rank.Freeze();
      timeline.RunFor(lasts);
      rank.Thaw();
      break;
    default:
      rank.ResetSomeConnection();
  }
}

TEST_CASE("Random collectives on overlapping groups are exact under faults") {
  uint64_t faults_in_flight = 0;
  for (uint64_t seed = 0; seed < CollectiveSeeds(); ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, seed % 3 == 2 ? "" : SpineLeaf(),
                      {.discovery = false, .window_bytes = seed % 2 == 0 ? 64 * kKiB : 0});
    if (seed % 3 == 0) scenario.AddRelays(Switches());
    if (seed % 5 == 0) scenario.cluster.turn_bytes = 32 * kKiB;
    SimWorld world(scenario.cluster, RandomWorld(seed));
    world.Start();
    Timeline& timeline = scenario.cluster.timeline;
    for (uint64_t fault = 0; fault < seed % 7 && !world.ended(); ++fault) {
      // A fault follows some call's end, so that it falls among the others.
      const uint64_t finished = world.finished_calls();
      timeline.RunUntil([&] { return world.ended() || world.finished_calls() > finished + 8; },
                        absl::Seconds(100));
      timeline.RunFor(absl::Microseconds(timeline.Below(2000)));
      faults_in_flight += world.ended() ? 0 : 1;
      Disturb(scenario, world);
    }
    timeline.RunUntil([&] { return world.ended(); }, absl::Seconds(200));
    REQUIRE_THAT(world.Problems(), IsEmpty());
    world.Close();
    REQUIRE(timeline.RunUntil([&] { return world.closed(); }, absl::Seconds(20)));
  }
  CHECK(faults_in_flight > CollectiveSeeds());
}

TEST_CASE("A reduction in place is applied once, wherever a fault cuts it") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    scenario.AddRelays(Switches());
    SimWorld world(scenario.cluster, {.nodes = Names("w", 4),
                                      .groups = {{0, 1, 2, 3}},
                                      .calls = {SumOf(0, 20'000), SumOf(0, 200'000)},
                                      .overlap = 1});
    world.Start();
    Timeline& timeline = scenario.cluster.timeline;
    REQUIRE(timeline.RunUntil([&] { return world.finished_calls() == 4; }, absl::Seconds(5)));
    timeline.RunFor(absl::Microseconds(45 * seed));
    REQUIRE(!world.ended());
    // The new trees have no relays, so their chunks are cut in other places.
    for (const auto& [node, relay] : scenario.relays) relay->Kill();
    timeline.RunUntil([&] { return world.ended(); }, absl::Seconds(20));
    REQUIRE_THAT(world.Problems(), IsEmpty());
    CHECK(scenario.cluster.Status().jobs(0).regroupings() > 0);
  }
}

TEST_CASE("Ranks that disagree all fail, with both sides named") {
  const uint64_t elements = GENERATE(8, 80'000);
  const Planned usual = SumOf(0, elements);
  Planned odd = usual;
  std::string said;
  SECTION("in the operation") {
    odd.kind = Kind::kAllGather;
    said = "an all-gather";
  }
  SECTION("in the reduction") {
    odd.reduction = net::Reduction::kMax;
    said = "(maximum)";
  }
  SECTION("in the type") {
    odd.type = kernels::ElementType::kInt32;
    said = "int32";
  }
  SECTION("in the size") {
    odd.elements = 40'000;
    said = "of 40000 float32";
  }
  Scenario scenario(1);
  SimWorld world(scenario.cluster,
                 {.nodes = Names("w", 4), .groups = {{0, 1, 2, 3}}, .calls = {usual}});
  world.Replace(2, 0, odd);
  world.Start();
  REQUIRE(scenario.cluster.timeline.RunUntil([&] { return world.ended(); }, absl::Seconds(1)));
  for (Rank rank = 0; rank < 4; ++rank) {
    CHECK_THAT(
        world.ErrorAt(rank),
        ContainsSubstring("rank 2 has called") && ContainsSubstring(said) &&
            ContainsSubstring(absl::StrCat("an all-reduce (sum) of ", elements, " float32")));
  }
}

TEST_CASE("A lost rank fails its groups by name within their timeout, and no others") {
  enum class Loss { kKilled, kFrozen, kLate, kKilledWithScheduler };
  const Loss loss = GENERATE(Loss::kKilled, Loss::kFrozen, Loss::kLate, Loss::kKilledWithScheduler);
  const Rank lost = GENERATE(0, 2);
  CAPTURE(loss, lost);
  Scenario scenario(2);
  Cluster& cluster = scenario.cluster;
  WorldScript script{.nodes = Names("w", 4),
                     .groups = {{0, 1, 2, 3}, {1, 3}},
                     .calls = {SumOf(0, 50'000), SumOf(0, 50'000), SumOf(1, 50'000)},
                     .overlap = 1,
                     .timeout = absl::Seconds(20)};
  SimWorld world(cluster, script);
  world.StopAfter(lost, 1);
  world.Start();
  REQUIRE(cluster.timeline.RunUntil([&] { return world.finished_calls() == 4; }, absl::Seconds(5)));
  if (loss == Loss::kKilledWithScheduler) cluster.KillScheduler();
  if (loss == Loss::kFrozen) {
    world.process(lost).Freeze();
  } else if (loss != Loss::kLate) {
    world.process(lost).Kill();
  }
  if (loss == Loss::kKilledWithScheduler) cluster.StartScheduler();
  cluster.timeline.RunFor(loss == Loss::kKilled ? absl::Seconds(3)
                                                : script.timeout + absl::Milliseconds(50));
  for (Rank rank = 0; rank < 4; ++rank) {
    if (rank != lost)
      CHECK_THAT(world.ErrorAt(rank), ContainsSubstring(absl::StrCat("rank ", lost)));
  }
  cluster.timeline.RunFor(absl::Seconds(1));
  CHECK(world.IsRight(1, 2));
  CHECK(world.IsRight(3, 2));
}

TEST_CASE("A rank that closes a group fails only the calls that it has not made") {
  Scenario scenario(3);
  SimWorld world(scenario.cluster, {.nodes = Names("w", 3),
                                    .groups = {{0, 1, 2}},
                                    .calls = {SumOf(0, 4), SumOf(0, 50'000), SumOf(0, 4)}});
  const Rank leaver = GENERATE(0, 1);
  world.StopAfter(leaver, 2);
  world.Start();
  scenario.cluster.timeline.RunUntil([&] { return world.started_calls() == 8; }, absl::Seconds(1));
  world.Close(leaver);
  scenario.cluster.timeline.RunFor(absl::Milliseconds(200));
  CHECK(world.IsRight(2, 0));
  CHECK(world.IsRight(2, 1));
  CHECK_THAT(world.ErrorAt(2), ContainsSubstring(absl::StrCat("rank ", leaver, " has closed")));
}

TEST_CASE(
    "A collective may outlast its timeout while chunks move, also at a rank that only sends") {
  Scenario scenario(5, SpineLeaf("10Mbps", "10Mbps"));
  SimWorld world(scenario.cluster,
                 {.nodes = Names("w", 3),
                  .groups = {{0, 1, 2}},
                  .calls = {{.kind = Kind::kBroadcast, .root = 1, .elements = 1'000'000}},
                  .timeout = absl::Seconds(1)});
  world.Start();
  scenario.cluster.timeline.RunUntil([&] { return world.ended(); }, absl::Seconds(20));
  REQUIRE_THAT(world.Problems(), IsEmpty());
  CHECK(scenario.cluster.timeline.elapsed() > absl::Seconds(3));
}

TEST_CASE("Groups book the fabric only while they move, and share it") {
  Scenario scenario(4);
  scenario.AddRelays(Switches());
  Cluster& cluster = scenario.cluster;
  SimWorld world(cluster, {.nodes = Names("w", 4),
                           .groups = {{0, 1, 2, 3}, {3, 2, 1, 0}},
                           .calls = {SumOf(0, 500'000), SumOf(1, 500'000), SumOf(0, 500'000),
                                     SumOf(1, 500'000)}});
  world.Start();
  double fullest = 0;
  cluster.timeline.RunUntil(
      [&] {
        const proto::Status status = cluster.Peek();
        for (const proto::Status::Link& link : status.links())
          fullest = std::max(fullest, link.booked_bps() / link.capacity_bps());
        return world.ended();
      },
      absl::Seconds(5));
  REQUIRE_THAT(world.Problems(), IsEmpty());
  CHECK(fullest > 0.99);
  CHECK(fullest < 1.001);
  cluster.timeline.RunFor(absl::Milliseconds(10));
  CHECK(cluster.Status().links().empty());
  world.Close();
  REQUIRE(cluster.timeline.RunUntil([&] { return world.closed(); }, absl::Seconds(1)));
  for (Rank rank = 0; rank < 4; ++rank) {
    Process& process = world.process(rank);
    process.Run([&] { process.member().Stop(); });
  }
  scenario.CheckNothingIsHeld();
}

}  // namespace
}  // namespace banyan::sim
