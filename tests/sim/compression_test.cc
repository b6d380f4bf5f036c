// Compressed jobs through the real protocol code. Every script checks that all workers get the same
// bits.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/sim/scenario.h"

namespace banyan::sim {
namespace {

Script Compressed(uint64_t seed, const std::string& compression,
                  const std::string& feedback = "residual") {
  Script script{.worker_nodes = Names("w", 2 + seed % 5),
                .shard_nodes = Names("ps", 1 + seed % 2),
                .seed = seed,
                .rounds = 6,
                .tensors = 3,
                .largest_tensor = seed % 4 == 1 ? 40'000U : 5000U,
                .reorder = true,
                .skip = seed % 3 == 0};
  Set(script.options, "compression", compression);
  Set(script.options, "feedback", feedback);
  return script;
}

// Relays arrive one by one, so that the trees change in mid-job.
void RunWhileTreesChange(uint64_t seed, const Script& script) {
  Scenario scenario(seed, SpineLeaf("20Mbps", "20Mbps"), {.window_bytes = 16 * kKiB});
  scenario.cluster.engines = EnginesFor(seed);
  ScriptedJob& job = scenario.Start(script);
  for (const std::string& node : Switches()) {
    scenario.cluster.timeline.RunFor(scenario.cluster.timeline.UpTo(absl::Milliseconds(8)));
    scenario.AddRelays({node});
  }
  scenario.Finish(job);
  scenario.CheckNothingIsHeld();
}

proto::Traffic ShardTraffic(Scenario& scenario) {
  scenario.CheckNothingIsHeld();
  return scenario.cluster.Peek().ended_jobs(0).members(0).report().traffic();
}

TEST_CASE(
    "Workers agree on every kind of call under every codec and feedback, while trees change") {
  const std::string feedback = GENERATE("residual", "ef21", "ef21-momentum");
  uint64_t seed = 0;
  for (const char* compression :
       {"bf16", "fp16", "int8", "int4", "sign", "topk:0.02", "adaptive", "adaptive:uniform"}) {
    for (int trial = 0; trial < 3; ++trial, ++seed) {
      CAPTURE(compression, feedback, seed);
      Script script = Compressed(seed, compression, feedback);
      script.final_tolerance = 1e3;  // Values only have to be finite.
      RunWhileTreesChange(seed, script);
    }
  }
}

TEST_CASE("Lossless compression changes no result") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    RunWhileTreesChange(seed, Compressed(seed, "lossless"));
  }
}

TEST_CASE("After an exact round, parameters are those of uncompressed training") {
  // It is exact but for the rounding of merged messages, which no residual sees: three merges of
  // sums up to 12, each to within one part in 256. A lost contribution would be at least 1 / 6.
  // Deterministic jobs merge nothing.
  constexpr double kMerging = 3 * 12.0 / 256;
  const std::string compression = GENERATE("topk:0.05", "bf16", "int8");
  for (uint64_t seed = 0; seed < 8; ++seed) {
    CAPTURE(compression, seed);
    Script script = Compressed(seed, compression);
    script.steps_only = true;
    script.skip = false;
    Set(script.options, "deterministic", seed % 2 == 0);
    script.final_tolerance = seed % 2 == 0 ? 0 : kMerging;
    RunWhileTreesChange(seed, script);
  }
}

TEST_CASE("A shard's link carries one merged message, of the size that the codec promises") {
  // Parts of the dense bytes. Eight workers' 1% merge into at most 8%.
  const auto [compression, up, down] =
      GENERATE(table<std::string, double, double>({{"bf16", 0.5, 0.5},
                                                   {"int8", 0.258, 0.258},
                                                   {"sign", 0.133, 0.039},
                                                   {"topk:0.01", 0.058, 0.0154}}));
  Scenario scenario(1);
  scenario.AddRelays(Switches());
  Script script = Compressed(2, compression);
  script.worker_nodes = Names("w", 8);
  script.tensors = 1;
  script.half_precision = false;
  script.largest_tensor = 200'000;
  script.steps_only = true;
  script.final_tolerance = 1e3;
  ScriptedJob& job = scenario.Start(script);
  scenario.Finish(job);
  const proto::Traffic traffic = ShardTraffic(scenario);
  const auto part = [&](uint64_t bytes) {
    return (static_cast<double>(bytes) / static_cast<double>(job.model().bytes()) - 1) /
           (script.rounds - 1);
  };
  CAPTURE(compression);
  CHECK(std::abs(part(traffic.received_tensor_bytes()) / up - 1) < 0.03);
  CHECK(std::abs(part(traffic.sent_tensor_bytes()) / down - 1) < 0.03);
}

TEST_CASE("Adaptive steps keep to their time on a slow link, and are exact on a fast one") {
  const std::string rate = GENERATE("10Mbps", "50Mbps", "1Gbps");
  Scenario scenario(1, SpineLeaf(rate, rate));
  scenario.AddRelays(Switches());
  Script script{.worker_nodes = Names("w", 4),
                .shard_nodes = {"ps0"},
                .seed = 2,
                .rounds = 12,
                .tensors = 1,
                .largest_tensor = 200'000,
                .steps_only = true,
                .compute = absl::Milliseconds(40)};
  if (rate != "1Gbps") script.final_tolerance = 1e3;
  Set(script.options, "compression", "adaptive");
  Set(script.options, "step-time", 0.1);
  ScriptedJob& job = scenario.Start(script);
  Timeline& timeline = scenario.cluster.timeline;
  absl::Time last;
  for (uint32_t round = 1; round < script.rounds; ++round) {
    REQUIRE(timeline.RunUntil([&] { return job.rounds_finished() == round; }, absl::Seconds(1)));
    const absl::Duration step = timeline.now() - std::exchange(last, timeline.now());
    CAPTURE(rate, round, absl::ToDoubleMilliseconds(step));
    if (round > 1) CHECK(step < absl::Milliseconds(105));
    if (round > 1 && rate != "1Gbps") CHECK(step > absl::Milliseconds(65));
  }
  scenario.Finish(job);
}

TEST_CASE(
    "Deterministic compressed jobs give the same bits whatever the timing, trees and engines") {
  std::map<std::pair<uint32_t, uint32_t>, std::string> first;
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Scenario scenario(seed);
    scenario.cluster.engines = EnginesFor(seed);
    if (seed % 2 == 0) scenario.AddRelays(Switches());
    Script script = Compressed(4, "int4");
    Set(script.options, "deterministic", true);
    script.final_tolerance = 1e3;
    ScriptedJob& job = scenario.Start(script);
    scenario.Finish(job);
    if (seed == 0) first = job.results();
    REQUIRE((!first.empty() && job.results() == first));
  }
}

}  // namespace
}  // namespace banyan::sim
