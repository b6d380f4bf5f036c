// This test is linked with a shard that forgets which chunks it has stepped when a round starts
// over.

#include <catch2/catch_test_macros.hpp>

#include "tests/sim/faults/fault_scenario.h"

namespace banyan::sim {

namespace {

TEST_CASE("The simulator catches a gradient that counts twice, and its seed fails again") {
  uint64_t seed = 0;
  Verdict verdict;
  while (seed < 500 && (verdict = RunFaultScenario(seed)).problem.empty()) ++seed;
  INFO("seed " << seed << ": " << verdict.problem);
  CHECK(verdict.problem.find("wrong value") != std::string::npos);
  CHECK(RunFaultScenario(seed).problem == verdict.problem);
}

}  // namespace

}  // namespace banyan::sim
