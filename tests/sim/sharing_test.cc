// Jobs that share the fabric, and an operator who changes it, with the whole protocol running.
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/sim/scenario.h"

namespace banyan::sim {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

// 200 kB a round, over ps0's link of 10 Mbit/s.
Script Steady(const std::string& name, uint32_t rounds) {
  return {.name = name,
          .worker_nodes = {"w2", "w4"},
          .shard_nodes = {"ps0"},
          .seed = 2,
          .rounds = rounds,
          .tensors = 1,
          .largest_tensor = 50'000,
          .steps_only = true};
}

struct Shared : Scenario {
  explicit Shared(uint64_t seed = 1, const relay::RelayOptions& options = {})
      : Scenario(seed, SpineLeaf("10Mbps", "10Mbps")) {
    for (const std::string& node : Switches()) cluster.AddRelay(node, options);
    cluster.timeline.RunFor(absl::Milliseconds(1));
  }

  void RunRounds(const ScriptedJob& job, uint32_t more) {
    const uint32_t goal = job.rounds_finished() + more;
    REQUIRE(cluster.timeline.RunUntil([&] { return job.rounds_finished() >= goal; },
                                      absl::Seconds(30)));
  }

  proto::Status::Job Describe(const std::string& name) const {
    const proto::Status status = cluster.Peek();
    const auto job = std::ranges::find(status.jobs(), name, &proto::Status::Job::name);
    REQUIRE(job != status.jobs().end());
    return *job;
  }

  bool Uses(const std::string& relay) const {
    return std::ranges::any_of(Describe("a").trees(), [&](const proto::Status::Tree& tree) {
      return std::ranges::count(tree.relays(), relay) > 0;
    });
  }

  void SetLink(const std::string& a, const std::string& b, const std::string& state) {
    proto::ClientMessage request;
    request.mutable_set_link()->set_a(a);
    request.mutable_set_link()->set_b(b);
    request.mutable_set_link()->set_state(state);
    REQUIRE(cluster.Ask(request).outcome().message().empty());
  }

  std::string Reload(std::string file) {
    cluster.topology_file = std::move(file);
    proto::ClientMessage request;
    request.mutable_reload();
    return cluster.Ask(request).outcome().message();
  }

  double RoundsPerSecond(const ScriptedJob& job) {
    RunRounds(job, 1);
    const absl::Time start = cluster.timeline.now();
    RunRounds(job, 4);
    return 4 / absl::ToDoubleSeconds(cluster.timeline.now() - start);
  }
};

TEST_CASE("Jobs run at rates in proportion to their weights, and one alone gets everything") {
  Shared shared;
  Script script = Steady("a", 40);
  Set(script.options, "weight", 3);
  ScriptedJob& heavy = shared.Start(script);
  const double alone = shared.RoundsPerSecond(heavy);
  ScriptedJob& light = shared.Start(Steady("b", 25));
  shared.RunRounds(light, 1);
  CHECK(shared.RoundsPerSecond(heavy) / alone == Approx(0.75).margin(0.04));
  CHECK(shared.RoundsPerSecond(light) / alone == Approx(0.25).margin(0.04));
  shared.Finish(heavy);
  CHECK(shared.RoundsPerSecond(light) / alone == Approx(1).margin(0.04));
  shared.Finish(light);
  shared.CheckNothingIsHeld();
}

TEST_CASE("Minimums that do not fit together take turns, and the one that waits says why") {
  Shared shared;
  Script script = Steady("a", 10);
  Set(script.options, "min-rate", "7Mbps");
  ScriptedJob& first = shared.Start(script);
  script.name = "b";
  ScriptedJob& second = shared.Start(script);
  std::string reasons;
  while (first.rounds_finished() < 9 && second.rounds_finished() < 9) {
    shared.cluster.timeline.RunFor(absl::Milliseconds(20));
    for (const proto::Status status = shared.cluster.Peek(); const auto& job : status.jobs()) {
      REQUIRE((job.granted_bps() == 0 || job.granted_bps() >= 7e6));
      reasons += job.detail();
    }
    REQUIRE(shared.cluster.timeline.elapsed() < absl::Seconds(30));
  }
  CHECK(std::min(first.rounds_finished(), second.rounds_finished()) >= 7);
  CHECK_THAT(reasons, ContainsSubstring("its minimum of 7 Mbit/s does not fit on the link"));
  shared.Finish(first);
  shared.Finish(second);
}

TEST_CASE("A minimum that the links can never carry fails the job, and names the link") {
  Shared shared;
  Script script = Steady("a", 1);
  Set(script.options, "min-rate", "11Mbps");
  ScriptedJob& job = shared.Start(script);
  shared.cluster.timeline.RunFor(absl::Seconds(1));
  CHECK_THAT(job.Problems(), ContainsSubstring("impossible") && ContainsSubstring("ps0 -> leaf0"));
}

TEST_CASE("A round that is long overdue gives up the part of its grant that another job is owed") {
  Shared shared;
  ScriptedJob& stuck = shared.Start(Steady("a", 10));
  shared.RunRounds(stuck, 1);
  shared.cluster.timeline.RunFor(absl::Milliseconds(20));
  stuck.worker(0).latency = absl::Seconds(4);
  ScriptedJob& other = shared.Start(Steady("b", 3));
  shared.RunRounds(other, 1);
  CHECK(stuck.rounds_finished() == 1);
  CHECK(shared.Describe("a").granted_bps() == Approx(5e6));
  stuck.worker(0).latency = absl::Microseconds(200);
  shared.Finish(stuck);
  shared.Finish(other);
}

TEST_CASE("A job that got a trickle takes the whole link in mid-round when its rival ends") {
  Shared shared;
  Script script = Steady("a", 4);
  Set(script.options, "min-rate", "9.8Mbps");
  ScriptedJob& rival = shared.Start(script);
  shared.RunRounds(rival, 1);
  ScriptedJob& job = shared.Start(Steady("b", 1));
  shared.Finish(rival);
  // At 2% of the link, the round would take 8 s.
  shared.Finish(job, absl::Milliseconds(500));
}

TEST_CASE("A job moves off a drained link, waits while it is cut off, and never restarts") {
  // Enough for one plan's three windows at a spine, and not for two plans at a leaf.
  Shared shared(1, {.memory_bytes = 13 * kMiB});
  ScriptedJob& job = shared.Start(Steady("a", 12));
  shared.RunRounds(job, 1);
  for (const auto& [closed, open] : {std::pair("spine0", "spine1"), {"spine1", "spine0"}}) {
    shared.SetLink("leaf0", open, "up");
    shared.SetLink("leaf0", closed, "drained");
    shared.RunRounds(job, 2);
    CHECK((shared.Uses(open) && !shared.Uses(closed)));
  }
  shared.SetLink("w4", "leaf2", "down");
  shared.cluster.timeline.RunFor(absl::Seconds(2));
  CHECK(shared.Describe("a").state() == "waiting");
  CHECK_THAT(shared.Describe("a").detail(), ContainsSubstring("w4"));
  shared.SetLink("w4", "leaf2", "up");
  shared.Finish(job);
}

TEST_CASE("A reloaded file changes a running job's rate, and a broken one changes nothing") {
  Shared shared;
  ScriptedJob& job = shared.Start(Steady("a", 20));
  const double before = shared.RoundsPerSecond(job);
  CHECK_THAT(shared.Reload("hosts: [w0\n"), ContainsSubstring("simulated.yaml:"));
  CHECK_THAT(shared.Reload("hosts: [w0]\n"), ContainsSubstring("job 'a' could not go on"));
  CHECK(shared.RoundsPerSecond(job) / before == Approx(1).margin(0.03));
  CHECK(shared.Reload(SpineLeaf("5Mbps", "10Mbps")).empty());
  CHECK(shared.RoundsPerSecond(job) / before == Approx(0.5).margin(0.03));
  shared.Finish(job);
}

TEST_CASE("Results stay exact while links change state at any moment") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Shared shared(seed);
    Timeline& rng = shared.cluster.timeline;
    std::vector<ScriptedJob*> jobs;
    for (const char* name : {"a", "b"}) {
      jobs.push_back(&shared.Start({.name = name,
                                    .worker_nodes = Names("w", 6),
                                    .shard_nodes = Names("ps", 2),
                                    .seed = seed,
                                    .rounds = 8,
                                    .barriers = true}));
    }
    for (int change = 0; change < 8; ++change) {
      const std::string leaf = absl::StrCat("leaf", rng.Below(3));
      const std::string spine = absl::StrCat("spine", rng.Below(2));
      shared.SetLink(leaf, spine, rng.OneIn(2) ? "down" : "drained");
      rng.RunFor(rng.UpTo(absl::Milliseconds(60)));
      shared.SetLink(leaf, spine, "up");
    }
    for (ScriptedJob* job : jobs) shared.Finish(*job);
    shared.CheckNothingIsHeld();
  }
}

}  // namespace
}  // namespace banyan::sim
