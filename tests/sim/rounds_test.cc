// These tests run random jobs through the real protocol code. A failure prints its seed;
// BANYAN_SIM_SEEDS=N tries N seeds in place of the usual number.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>

#include "tests/sim/scenario.h"

namespace banyan::sim {
namespace {

uint64_t Seeds(uint64_t usual) {
  const char* wanted = std::getenv("BANYAN_SIM_SEEDS");
  return wanted != nullptr ? std::stoull(wanted) : usual;
}

std::vector<std::string> SomeOf(const std::vector<std::string>& names, Timeline& rng) {
  const uint64_t odds = rng.Below(3);  // It chooses none, all, or half.
  std::vector<std::string> some;
  for (const std::string& name : names) {
    if (odds > 0 && rng.OneIn(odds)) some.push_back(name);
  }
  return some;
}

// Any placement and routing, with windows of four chunks of 256 bytes.
Script RandomScript(uint64_t seed, Timeline& rng) {
  Script script{.seed = seed, .reorder = true, .skip = rng.OneIn(2), .barriers = rng.OneIn(2)};
  for (uint64_t count = 1 + rng.Below(9); count > 0; --count) {
    script.worker_nodes.push_back(absl::StrCat("w", rng.Below(8)));
  }
  for (uint64_t count = 1 + rng.Below(3); count > 0; --count) {
    script.shard_nodes.push_back(absl::StrCat(rng.OneIn(3) ? "w" : "ps", rng.Below(3)));
  }
  Set(script.options, "routing", rng.OneIn(2) ? "path-aware" : rng.OneIn(3) ? "unicast" : "random");
  Set(script.options, "deterministic", rng.OneIn(5));
  // Only a large tensor spreads over the shards.
  const bool large = rng.OneIn(4);
  script.largest_tensor = large ? 60'000 : 1500;
  Set(script.options, "chunk-size", large ? 8192 : rng.OneIn(2) ? 256 : 0);
  for (uint32_t tensor = 0; seed % 2 == 0 && tensor < script.tensors; ++tensor) {
    script.priorities.push_back(rng.Below(model::kPriorities));
  }
  return script;
}

constexpr uint64_t kTinyWindow = 1024;

void SlowSomeDown(Scenario& scenario, ScriptedJob& job, const Script& script) {
  Timeline& rng = scenario.cluster.timeline;
  for (Rank rank = 0; rank < script.worker_nodes.size(); ++rank) {
    if (rng.OneIn(4)) job.worker(rank).latency = absl::Milliseconds(5);
  }
  for (const auto& [node, relay] : scenario.relays) {
    if (rng.OneIn(6)) relay->latency = absl::Milliseconds(3);
  }
}

TEST_CASE("Reordered calls, slow children and tiny buffers neither deadlock nor miscount") {
  for (uint64_t seed = 0; seed < Seeds(300); ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, seed % 10 == 0 ? "" : SpineLeaf(), {.window_bytes = kTinyWindow});
    scenario.cluster.engines = EnginesFor(seed);
    Timeline& rng = scenario.cluster.timeline;
    scenario.AddRelays(SomeOf(Switches(), rng));
    const Script script = RandomScript(seed, rng);
    ScriptedJob& job = scenario.Start(script);
    SlowSomeDown(scenario, job, script);
    // That is below a node's patience of 5 s, so the deadline cannot be what unblocked the job.
    scenario.Finish(job, absl::Milliseconds(4900));
    scenario.CheckNothingIsHeld();
  }
}

TEST_CASE("Any mix of kernels and relays is exact under loss, duplicates, reordering and damage") {
  uint64_t repaired = 0;
  for (uint64_t seed = 0; seed < Seeds(150); ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, SpineLeaf(), {.window_bytes = seed % 3 == 0 ? 0 : kTinyWindow});
    scenario.cluster.engines = EnginesFor(seed);
    Timeline& rng = scenario.cluster.timeline;
    // With 250 ports, a header holds three switches.
    for (const std::string& node : Switches()) {
      if (!rng.OneIn(8)) scenario.AddRelays({node}, rng.OneIn(5) ? 0 : rng.OneIn(4) ? 250 : 16);
    }
    scenario.cluster.datagrams.weather = {.loss = std::array{0.0, 0.001, 0.01, 0.05}[seed % 4],
                                          .duplication = rng.OneIn(2) ? 0.2 : 0,
                                          .damage = rng.OneIn(3) ? 0.002 : 0,
                                          .jitter = rng.UpTo(absl::Milliseconds(4))};
    const Script script = RandomScript(seed, rng);
    ScriptedJob& job = scenario.Start(script);
    SlowSomeDown(scenario, job, script);
    scenario.Finish(job);
    const proto::Status status = scenario.cluster.Status();
    if (scenario.cluster.datagrams.weather.damage == 0)
      CHECK(status.ended_jobs(0).regroupings() == 0);
    for (const proto::Status::Member& member : status.ended_jobs(0).members()) {
      repaired += member.report().datagrams().unicast_repair_bytes() > 0 ? 1 : 0;
    }
    scenario.CheckNothingIsHeld();
  }
  CHECK(repaired > 0);
}

TEST_CASE("A worker may wait for one result while the others push in another order") {
  for (uint64_t seed = 0; seed < Seeds(60); ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, SpineLeaf(), {.window_bytes = kTinyWindow});
    scenario.cluster.engines = EnginesFor(seed);
    Timeline& rng = scenario.cluster.timeline;
    scenario.AddRelays(SomeOf(Switches(), rng));
    Script script = RandomScript(seed, rng);
    script.wait_in_round = true;
    scenario.Finish(scenario.Start(script), absl::Minutes(30));
    scenario.CheckNothingIsHeld();
  }
}

TEST_CASE("Plans may change between any two rounds, while two jobs share the relays") {
  uint64_t replanned = 0;
  for (uint64_t seed = 0; seed < Seeds(100); ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, SpineLeaf(), {.window_bytes = kTinyWindow});
    scenario.cluster.engines = EnginesFor(seed);
    Timeline& rng = scenario.cluster.timeline;
    std::vector<ScriptedJob*> jobs;
    for (const char* name : {"a", "b"}) {
      Script script = RandomScript(seed + jobs.size(), rng);
      script.name = name;
      script.rounds = 8;
      script.tensors = 3;
      script.compute = rng.OneIn(2) ? absl::Milliseconds(10) : absl::ZeroDuration();
      jobs.push_back(&scenario.Start(script));
    }
    for (const std::string& node : Switches()) {
      rng.RunFor(rng.UpTo(absl::Milliseconds(20)));
      scenario.AddRelays({node});
    }
    for (ScriptedJob* job : jobs) scenario.Finish(*job);
    scenario.CheckNothingIsHeld();
    replanned += scenario.cluster.Peek().ended_jobs(0).epoch() > 1 ? 1 : 0;
  }
  CHECK(replanned > Seeds(100) / 4);
}

TEST_CASE("Deterministic jobs give the same bits whatever the timing, trees, shards and engines") {
  std::map<std::pair<uint32_t, uint32_t>, std::string> first;
  for (uint64_t seed = 0; seed < Seeds(30); ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    scenario.cluster.engines = EnginesFor(seed);
    Timeline& rng = scenario.cluster.timeline;
    scenario.AddRelays(SomeOf(Switches(), rng));
    Script script{.worker_nodes = Names("w", 7),
                  .shard_nodes = Names("ps", 1 + seed % 3),
                  .largest_tensor = 50'000,
                  .reorder = true,
                  .skip = true};
    Set(script.options, "deterministic", true);
    Set(script.options, "chunk-size", 1000 + 1000 * rng.Below(20));
    Set(script.options, "routing",
        seed % 4 == 0   ? "unicast"
        : seed % 4 == 1 ? "random"
                        : "path-aware");
    ScriptedJob& job = scenario.Start(script);
    SlowSomeDown(scenario, job, script);
    scenario.Finish(job);
    if (seed == 0) first = job.results();
    REQUIRE(!first.empty());
    REQUIRE((job.results() == first));
  }
}

TEST_CASE("A job has a stripe for each engine of its widest process, and uses them all alike") {
  Scenario scenario(1);
  scenario.cluster.engines = 4;
  scenario.AddRelays({"leaf0"});
  scenario.cluster.engines = 2;
  Script script{.worker_nodes = {"w0", "w1"},
                .shard_nodes = {"ps0"},
                .rounds = 1000,
                .tensors = 1,
                .largest_tensor = 65'536,
                .steps_only = true};
  Set(script.options, "chunk-size", 4096);
  ScriptedJob& job = scenario.Start(script);
  REQUIRE(scenario.cluster.timeline.RunUntil([&] { return job.rounds_finished() == 3; },
                                             absl::Seconds(1)));
  CHECK(job.worker(0).worker().membership().stripes() == 4);
  // The shard's two engines reach the relay's four, and each of those reaches both workers.
  for (const auto& [process, connections] :
       {std::pair(&job.shard(0), 4), std::pair(scenario.relays.at("leaf0"), 8)}) {
    const proto::Report report = process->member().Report();
    REQUIRE(report.hops_size() == connections);
    const auto [least, most] =
        std::ranges::minmax(report.hops(), {}, &proto::Report::Hop::sent_bytes);
    CHECK(least.sent_bytes() > 0.9 * most.sent_bytes());
  }
}

TEST_CASE("In the same order, a shard receives and sends each byte once, however slow a worker") {
  for (uint64_t seed = 0; seed < Seeds(20); ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, SpineLeaf(), {.window_bytes = kTinyWindow});
    scenario.AddRelays(Switches());
    Script script{
        .worker_nodes = Names("w", 8), .shard_nodes = {"ps0"}, .seed = seed, .steps_only = true};
    Set(script.options, "chunk-size", 256);
    if (seed % 2 == 0) script.priorities = {0, 1, 0, 3, 2, 3};
    ScriptedJob& job = scenario.Start(script);
    SlowSomeDown(scenario, job, script);
    scenario.Finish(job);
    scenario.CheckNothingIsHeld();
    const proto::Traffic traffic =
        scenario.cluster.Peek().ended_jobs(0).members(0).report().traffic();
    CHECK(traffic.received_tensor_bytes() == script.rounds * job.model().bytes());
    CHECK(traffic.sent_tensor_bytes() == script.rounds * job.model().bytes());
  }
}

TEST_CASE("A relay's memory stays within its windows while a slow worker holds the job up") {
  constexpr uint64_t kWindow = 16 * kKiB;
  Scenario scenario(1, SpineLeaf(), {.window_bytes = kWindow});
  scenario.AddRelays(Switches());
  ScriptedJob& job = scenario.Start({.worker_nodes = Names("w", 8),
                                     .shard_nodes = {"ps0"},
                                     .rounds = 1,
                                     .tensors = 1,
                                     .largest_tensor = 500'000,
                                     .steps_only = true});
  job.worker(5).latency = absl::Milliseconds(5);
  uint64_t samples = 0;
  for (; !job.ended(); ++samples) {
    const proto::Status status = scenario.cluster.Status();
    for (const proto::Status::Member& relay : status.relays()) {
      // A window coming in and one going out on each stream, and the frames that open streams.
      if (relay.report().streams() == 0) continue;
      REQUIRE(relay.report().buffer_bytes() <= (2 * relay.report().streams() + 1) * kWindow);
    }
  }
  CHECK(samples > 100);
  scenario.Finish(job);
}

TEST_CASE("A round takes as long as its grant says, in simulated time") {
  const auto [routing, copies] =
      GENERATE(table<std::string, double>({{"path-aware", 1}, {"unicast", 8}}));
  Scenario scenario(1, SpineLeaf("100Mbps", "100Mbps"));
  scenario.AddRelays(Switches());
  Script script{.worker_nodes = Names("w", 8),
                .shard_nodes = {"ps0"},
                .seed = 2,
                .rounds = 1,
                .tensors = 1,
                .largest_tensor = 1'000'000,
                .steps_only = true};
  Set(script.options, "routing", routing);
  ScriptedJob& job = scenario.Start(script);
  scenario.Finish(job);
  const double ratio = absl::FDivDuration(
      scenario.cluster.timeline.elapsed(),
      Rate::Mbps(100).TimeFor(copies * static_cast<double>(job.model().bytes())));
  CHECK(ratio > 0.97);
  CHECK(ratio < 1.1);
}

TEST_CASE("An urgent tensor that is pushed last arrives first, without lengthening the round") {
  const auto run = [](uint32_t priority, bool with_relays) {
    Scenario scenario(1, SpineLeaf("100Mbps", "100Mbps"));
    if (with_relays) scenario.AddRelays(Switches());
    ScriptedJob& job = scenario.Start({.worker_nodes = Names("w", 4),
                                       .shard_nodes = {"ps0"},
                                       .seed = 3,
                                       .rounds = 1,
                                       .tensors = 2,
                                       .largest_tensor = 1'000'000,
                                       .priorities = {0, priority},
                                       .steps_only = true});
    scenario.Finish(job);
    const double whole = absl::ToDoubleSeconds(scenario.cluster.timeline.elapsed());
    const double part = absl::ToDoubleSeconds(job.received_at(1) - absl::UnixEpoch()) / whole;
    const double size = static_cast<double>(job.model().tensors[1].bytes()) /
                        static_cast<double>(job.model().bytes());
    REQUIRE(size > 0.05);
    REQUIRE(size < 0.6);
    return std::tuple(whole, part, size);
  };
  for (const bool with_relays : {true, false}) {
    const auto [plain_whole, plain_part, plain_size] = run(0, with_relays);
    const auto [whole, part, size] = run(1, with_relays);
    CHECK(plain_part > 0.95);
    CHECK(part < size + 0.1);
    CHECK(whole < 1.03 * plain_whole);
  }
}

TEST_CASE("Windows grow with the measured round trip, before the first of the caller's rounds") {
  for (const auto& [milliseconds, window] : {std::pair(0, 4 * kMiB), std::pair(8, 64 * kMiB)}) {
    Scenario scenario(1, "");
    uint64_t planned = 0;
    scenario.cluster.on_message = [&](const Process& /*to*/,
                                      const proto::SchedulerMessage& message) {
      if (message.has_plan()) planned = message.plan().window_bytes();
    };
    ScriptedJob& job = scenario.Start({.worker_nodes = {"w0", "w1"}, .shard_nodes = {"ps0"}});
    job.shard(0).measured_round_trip = absl::Milliseconds(milliseconds);
    REQUIRE(scenario.cluster.timeline.RunUntil([&] { return job.rounds_finished() == 1; },
                                               absl::Seconds(1)));
    CHECK(planned == window);
    scenario.Finish(job);
  }
}

TEST_CASE("Rounds that follow each other closely share a grant, and others do not") {
  const auto grants_for = [](absl::Duration compute) {
    Scenario scenario(1);
    int grants = 0;
    scenario.cluster.on_message = [&](const Process& /*to*/,
                                      const proto::SchedulerMessage& message) {
      grants += message.has_grant() ? 1 : 0;
    };
    ScriptedJob& job = scenario.Start({.worker_nodes = {"w0", "w1"},
                                       .shard_nodes = {"ps0"},
                                       .rounds = 200,
                                       .tensors = 1,
                                       .largest_tensor = 1,
                                       .steps_only = true,
                                       .compute = compute});
    scenario.Finish(job);
    scenario.CheckNothingIsHeld();
    return grants;
  };
  CHECK(grants_for(absl::ZeroDuration()) < 40);
  CHECK(grants_for(absl::Milliseconds(5)) >= 200);
}

TEST_CASE("A job that has its links to itself sends ahead, and saves a round trip in each round") {
  constexpr uint32_t kRounds = 100;
  const auto time_for = [](bool with_rival) {
    Scenario scenario(1);
    Script script{.worker_nodes = {"w0"},
                  .shard_nodes = {"ps0"},
                  .rounds = kRounds,
                  .tensors = 1,
                  .largest_tensor = 1,
                  .steps_only = true};
    ScriptedJob& job = scenario.Start(script);
    job.worker(0).latency = absl::Milliseconds(20);
    script.name = "rival";
    script.worker_nodes = {"w7"};
    script.shard_nodes = {"ps2"};
    script.compute = absl::Minutes(1);
    if (with_rival) scenario.Start(script);
    scenario.Finish(job);
    return scenario.cluster.timeline.elapsed();
  };
  CHECK(time_for(false) < 0.7 * time_for(true));
}

TEST_CASE("A job holds bandwidth in its rounds, and none while it computes") {
  Scenario scenario(1);
  scenario.AddRelays(Switches());
  ScriptedJob& job = scenario.Start({.worker_nodes = Names("w", 4),
                                     .shard_nodes = {"ps0"},
                                     .rounds = 8,
                                     .steps_only = true,
                                     .compute = absl::Seconds(1)});
  Timeline& timeline = scenario.cluster.timeline;
  const auto booked = [&] { return !scenario.cluster.Peek().links().empty(); };
  for (uint32_t round = 1; round <= 8; ++round) {
    REQUIRE(timeline.RunUntil(booked, absl::Seconds(2)));
    REQUIRE(timeline.RunUntil([&] { return job.rounds_finished() == round; }, absl::Seconds(1)));
    timeline.RunFor(absl::Milliseconds(10));
    CHECK(!timeline.RunUntil(booked, absl::Milliseconds(970)));
  }
  scenario.Finish(job);
}

}  // namespace
}  // namespace banyan::sim
