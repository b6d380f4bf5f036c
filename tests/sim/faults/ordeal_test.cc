// The fault simulator, on the real protocol code.

#include <catch2/catch_test_macros.hpp>

#include "tests/sim/faults/ordeal.h"

namespace banyan::sim {

namespace {

TEST_CASE(
    "Under 500 random schedules of faults, sums are exact, copies agree, and nothing is left") {
  std::map<std::string, int> faults;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const Verdict verdict = RunOrdeal(seed);
    INFO("tools/simulate --replay " << seed << ": " << verdict.problem);
    REQUIRE(verdict.problem.empty());
    for (const auto& [fault, times] : verdict.faults) faults[fault] += times;
  }
  CHECK(faults.size() == 16);
}

TEST_CASE("Under 500 more, with relaxed rounds, tables and moves, the staleness bound holds too") {
  std::map<std::string, int> seen;
  for (uint64_t seed = kFirstRelaxedSeed; seed < kFirstRelaxedSeed + 500; ++seed) {
    const Verdict verdict = RunOrdeal(seed);
    INFO("tools/simulate --replay " << seed << ": " << verdict.problem);
    REQUIRE(verdict.problem.empty());
    for (const auto& [event, times] : verdict.seen) seen[event] += times;
  }
  for (const char* event :
       {"the greatest lead", "a dropped gradient", "a carried gradient", "a fetch", "a move"}) {
    CAPTURE(event);
    CHECK(seen[event] > 10);
  }
}

TEST_CASE("Under 100 more, switches replicate datagrams") {
  for (uint64_t seed = kFirstCastSeed; seed < kFirstCastSeed + 100; ++seed) {
    const Verdict verdict = RunOrdeal(seed);
    INFO("tools/simulate --replay " << seed << ": " << verdict.problem);
    REQUIRE(verdict.problem.empty());
  }
}

TEST_CASE("Rare schedules") {
  // A fault falls while the job has no process at all.
  CHECK(RunOrdeal(83568).problem.empty());
  // A move comes straight after a load; a new scheduler does not know who has left a job that goes
  // on; and all that a round counts are detached.
  for (const uint64_t seed : {1'000'264, 1'000'284, 1'000'532, 1'012'048})
    CHECK(RunOrdeal(seed).problem.empty());
  // A scheduler comes back just as the job ends without it.
  CHECK(RunOrdeal(85918).problem.empty());
  CHECK(RunOrdeal(99029).problem.empty());
  // A shard loses its standby while it is stopping.
  CHECK(RunOrdeal(86035).problem.empty());
}

TEST_CASE("A seed replays") {
  for (uint64_t seed = 0; seed < 20; ++seed)
    CHECK(RunOrdeal(seed).fingerprint == RunOrdeal(seed).fingerprint);
  CHECK(RunOrdeal(kFirstCastSeed).fingerprint == RunOrdeal(kFirstCastSeed).fingerprint);
  CHECK(RunOrdeal(1).fingerprint != RunOrdeal(2).fingerprint);
}

}  // namespace

}  // namespace banyan::sim
