// The fault simulator, on the real protocol code.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/sim/faults/fault_scenario.h"

namespace banyan::sim {

namespace {

TEST_CASE(
    "Under 500 random schedules of faults, sums are exact, copies agree, and nothing is left") {
  std::map<std::string, int> faults;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const Verdict verdict = RunFaultScenario(seed);
    INFO("tools/simulate --replay " << seed << ": " << verdict.problem);
    REQUIRE(verdict.problem.empty());
    for (const auto& [fault, times] : verdict.faults) faults[fault] += times;
  }
  CHECK(faults.size() == 27);
}

TEST_CASE("Under 700 more, with relaxed rounds, tables and moves, the staleness bound holds too") {
  std::map<std::string, int> seen;
  for (uint64_t seed = kFirstRelaxedSeed; seed < kFirstRelaxedSeed + 700; ++seed) {
    const Verdict verdict = RunFaultScenario(seed);
    INFO("tools/simulate --replay " << seed << ": " << verdict.problem);
    REQUIRE(verdict.problem.empty());
    for (const auto& [event, times] : verdict.seen) seen[event] += times;
  }
  for (const char* event : {"the greatest lead", "a dropped gradient", "a carried gradient",
                            "a fetch", "a move", "a merge", "a call that waits for copies"}) {
    CAPTURE(event);
    CHECK(seen[event] > 10);
  }
}

TEST_CASE("Under 100 more, switches replicate datagrams") {
  for (uint64_t seed = kFirstMulticastSeed; seed < kFirstMulticastSeed + 100; ++seed) {
    const Verdict verdict = RunFaultScenario(seed);
    INFO("tools/simulate --replay " << seed << ": " << verdict.problem);
    REQUIRE(verdict.problem.empty());
  }
}

TEST_CASE(
    "So do jobs of every kind on two engines, on four, on a mix, and with grants that stand") {
  const uint64_t engines = GENERATE(1, 2, 3, 4) * kSeedsForEngines;
  const auto [kind, count] = GENERATE(
      table<uint64_t, uint64_t>({{0, 100}, {kFirstRelaxedSeed, 150}, {kFirstMulticastSeed, 20}}));
  for (uint64_t seed = engines + kind; seed < engines + kind + count; ++seed) {
    const Verdict verdict = RunFaultScenario(seed);
    INFO("tools/simulate --replay " << seed << ": " << verdict.problem);
    REQUIRE(verdict.problem.empty());
  }
}

// When the protocol changes, tools/simulate names a new seed for each event.
TEST_CASE("Rare schedules") {
  const auto [seed, event] = GENERATE(table<uint64_t, std::string>({
      {394, "a fault while the job has no process"},
      {59, "a fault while a server is stopping"},
      {39, "a scheduler comes back to no worker"},
      {78, "a scheduler dies that knows who has left"},
      {170, "the shards save alone"},
      {1214, "a stale membership gives way"},
      {1'000'502, "a stale membership gives way"},
      {1214, "a stale shard finds a newer checkpoint"},
      {1'000'502, "a stale shard finds a newer checkpoint"},
      {18'605, "a server that hangs keeps a new run from the folder"},
      {39'087, "a server of an earlier run comes back"},
      {1'000'062, "a move straight after a load"},
      {1'006'947, "a job starts afresh while a move is wanted"},
      {1'000'023, "a member is set aside"},
      {1'000'100, "a round starts over"},
      {1'000'028, "all workers but one are detached"},
      {1'004'521, "the job ends while a worker is set aside"},
      {10'007'758, "only the workers that had finished a round are rewound"},
      {21'000'225, "too many workers are rewound as they close"},
      {21'004'239, "a worker is superseded"},
      {31'003'572, "a shard is replaced before the first checkpoint"},
  }));
  const Verdict verdict = RunFaultScenario(seed);
  CAPTURE(seed, event, verdict.problem);
  CHECK(verdict.problem.empty());
  CHECK(verdict.seen.contains(event));
}

TEST_CASE("A seed replays") {
  for (uint64_t seed = 0; seed < 20; ++seed)
    CHECK(RunFaultScenario(seed).fingerprint == RunFaultScenario(seed).fingerprint);
  for (const uint64_t seed : {kFirstMulticastSeed, 2 * kSeedsForEngines, 3 * kSeedsForEngines})
    CHECK(RunFaultScenario(seed).fingerprint == RunFaultScenario(seed).fingerprint);
  CHECK(RunFaultScenario(1).fingerprint != RunFaultScenario(2).fingerprint);
}

}  // namespace

}  // namespace banyan::sim
