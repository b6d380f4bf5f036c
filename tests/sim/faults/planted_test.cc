// This test is linked with a shard that forgets which chunks it has stepped when a round starts
// over.

#include <catch2/catch_test_macros.hpp>

#include <catch2/generators/catch_generators.hpp>
#include "tests/sim/faults/fault_scenario.h"

namespace banyan::sim {

namespace {

TEST_CASE("The simulator catches a gradient that counts twice, and its seed fails again") {
  const uint64_t first = GENERATE(0, 1, 2) * kSeedsForEngines;
  uint64_t seed = first;
  Verdict verdict;
  while (seed < first + 500 && (verdict = RunFaultScenario(seed)).problem.empty()) ++seed;
  INFO("seed " << seed << ": " << verdict.problem);
  CHECK(verdict.problem.find("wrong value") != std::string::npos);
  CHECK(RunFaultScenario(seed).problem == verdict.problem);
}

}  // namespace

}  // namespace banyan::sim
