#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/sim/scenario.h"

namespace banyan::sim {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string ErrorOf(const Process& process) {
  return std::string(process.outcome().value_or(absl::UnknownError("it has not ended")).message());
}

TEST_CASE("A member that dies or freezes at any moment ends the job with its name") {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, SpineLeaf(), {.window_bytes = 4096});
    Timeline& dice = scenario.cluster.timeline;
    const bool with_relays = seed % 3 == 0 || dice.OneIn(2);
    if (with_relays) scenario.AddRelays(Switches());
    ScriptedJob& job = scenario.Start({.worker_nodes = Names("w", 6),
                                       .shard_nodes = Names("ps", 2),
                                       .seed = seed,
                                       .rounds = 30,
                                       .reorder = true,
                                       .barriers = true});
    REQUIRE(dice.RunUntil([&] { return job.rounds_finished() > 0; }, absl::Seconds(5)));
    dice.RunFor(dice.UpTo(absl::Milliseconds(20)));

    const uint64_t index = dice.Below(2);
    Process& victim = seed % 3 == 0   ? *scenario.relays.at(absl::StrCat("leaf", index))
                      : seed % 3 == 1 ? job.worker(index + 2)
                                      : job.shard(index);
    const std::string name = (seed % 3 == 0 ? "relay " : " on ") + victim.node();
    dice.OneIn(2) ? victim.Kill() : victim.Freeze();
    dice.RunFor(absl::Seconds(12));

    for (Process* member : {&job.worker(0), &job.worker(2), &job.worker(3), &job.worker(5),
                            &job.shard(0), &job.shard(1)}) {
      if (member != &victim) REQUIRE_THAT(ErrorOf(*member), ContainsSubstring(name));
    }
    scenario.CheckNothingIsHeld();
  }
}

TEST_CASE("A frozen worker does not stop another job that shares its relays") {
  Scenario scenario(1);
  scenario.AddRelays(Switches());
  Script script{.name = "a", .worker_nodes = Names("w", 8), .shard_nodes = {"ps0"}, .rounds = 50};
  ScriptedJob& frozen = scenario.Start(script);
  script.name = "b";
  ScriptedJob& other = scenario.Start(script);
  Timeline& timeline = scenario.cluster.timeline;
  REQUIRE(timeline.RunUntil([&] { return frozen.rounds_finished() == 5; }, absl::Seconds(1)));
  frozen.worker(3).Freeze();
  scenario.Finish(other, absl::Seconds(2));
  CHECK(!frozen.worker(0).outcome());
}

TEST_CASE("A relay that no job uses may come and go") {
  Scenario scenario(1);
  scenario.AddRelays(Switches());
  ScriptedJob& job =
      scenario.Start({.worker_nodes = {"w0", "w1"}, .shard_nodes = {"ps0"}, .rounds = 20});
  scenario.cluster.timeline.RunUntil([&] { return job.rounds_finished() == 2; }, absl::Seconds(1));
  scenario.relays.at("leaf3")->Kill();
  scenario.cluster.timeline.RunFor(absl::Milliseconds(2));
  scenario.AddRelays({"leaf3"});
  scenario.Finish(job);
  CHECK(scenario.cluster.Peek().relays_size() == 6);
}

TEST_CASE("A higher attempt ends a lower one, and a lower one is refused") {
  Scenario scenario(1);
  const auto join = [&](Rank rank, uint32_t attempt) -> Process& {
    Process& worker = scenario.cluster.AddWorker(
        {.node = "w0", .rank = rank, .attempt = attempt, .options = OptionsFor(2, 1)},
        [](const absl::Status&) {});
    scenario.cluster.timeline.RunFor(absl::Milliseconds(10));
    return worker;
  };
  const Process& old = join(0, 1);
  const Process& current = join(0, 2);
  const Process& stale = join(1, 1);
  CHECK_THAT(ErrorOf(old), ContainsSubstring("superseded by attempt 2"));
  CHECK_THAT(ErrorOf(stale), ContainsSubstring("attempt 1 of job 'job' was superseded"));
  CHECK(!current.outcome());
  CHECK(scenario.cluster.Peek().jobs(0).attempt() == 2);
}

TEST_CASE("A server that starts ahead of its attempt's workers serves that attempt") {
  Scenario scenario(1);
  int joined = 0;
  const auto start = [&](uint32_t attempt) -> Process& {
    Process& shard = scenario.cluster.AddShard("ps0");
    scenario.cluster.timeline.RunFor(absl::Milliseconds(10));
    scenario.cluster.AddWorker({.node = "w0", .attempt = attempt, .options = OptionsFor(1, 1)},
                               [&](const absl::Status& status) { joined += status.ok() ? 1 : 0; });
    scenario.cluster.timeline.RunFor(absl::Milliseconds(10));
    return shard;
  };
  const Process& old = start(0);
  const Process& current = start(1);
  CHECK_THAT(ErrorOf(old), ContainsSubstring("superseded by attempt 1"));
  CHECK(!current.outcome());
  CHECK(joined == 2);
}

TEST_CASE("A worker that dies before the job has assembled frees its rank") {
  Scenario scenario(1);
  Process& early = scenario.cluster.AddWorker({.node = "w5", .options = OptionsFor(2, 1)},
                                              [](const absl::Status&) {});
  scenario.cluster.timeline.RunFor(absl::Milliseconds(10));
  early.Kill();
  scenario.cluster.timeline.RunFor(absl::Milliseconds(10));
  CHECK(scenario.cluster.Peek().jobs().empty());
  scenario.Finish(scenario.Start({.worker_nodes = Names("w", 2), .shard_nodes = {"ps0"}}));
}

}  // namespace
}  // namespace banyan::sim
