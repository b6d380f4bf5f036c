// Jobs whose ranks all-reduce in groups, as the GPUs with one place on each host do.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/sim/scenario.h"

namespace banyan::sim {
namespace {

Script InGroups(uint64_t seed, uint32_t groups, uint32_t hosts) {
  Script script{.shard_nodes = Names("ps", 2),
                .seed = seed,
                .groups = groups,
                .rounds = 12,
                .reorder = true,
                .skip = seed % 2 == 0,
                .barriers = true};
  for (uint32_t rank = 0; rank < groups * hosts; ++rank)
    script.worker_nodes.push_back(absl::StrCat("w", 2 * (rank % hosts)));
  return script;
}

// It strikes at any moment up to the job's end, when some workers may have left.
void Strike(Scenario& scenario, ScriptedJob& job, uint64_t kind) {
  Cluster& cluster = scenario.cluster;
  Timeline& rng = cluster.timeline;
  const uint32_t rounds = kind < 3 ? 1 + rng.Below(11) : 1 + rng.Below(4);
  REQUIRE(rng.RunUntil([&] { return job.rounds_finished() >= rounds; }, absl::Seconds(50)));
  rng.RunFor(rng.UpTo(absl::Milliseconds(10)));
  if (kind == 0) scenario.relays.at(Switches()[rng.Below(Switches().size())])->Kill();
  if (kind == 1) job.worker(1).ResetSomeConnection();
  if (kind == 2) {
    cluster.KillScheduler();
    rng.RunFor(rng.UpTo(absl::Milliseconds(200)));
    cluster.StartScheduler();
  }
  if (kind == 3) {
    proto::ClientMessage request;
    request.mutable_reshard()->set_job("job");
    request.mutable_reshard()->set_shards(1);
    CHECK_FALSE(cluster.Ask(request).has_refusal());
  }
}

TEST_CASE("Each group gets its own means through faults and moves, on any number of engines") {
  for (uint64_t seed = 0; seed < 240; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, SpineLeaf(), {.window_bytes = 4096});
    scenario.cluster.engines = EnginesFor(seed);
    Timeline& rng = scenario.cluster.timeline;
    const uint64_t kind = rng.Below(4);
    if (kind == 0 || rng.OneIn(2)) scenario.AddRelays(Switches());
    Script script = InGroups(seed, 2 + rng.Below(2), 1 + rng.Below(3));
    if (seed % 5 == 0) Set(script.options, "compression", "lossless");
    if (seed % 5 == 1) Set(script.options, "deterministic", true);
    ScriptedJob& job = scenario.Start(script);
    Strike(scenario, job, kind);
    scenario.Finish(job);
  }
}

TEST_CASE("A group's error feedback is its own") {
  // Both jobs' first groups give the same values, and chunks are cut alike.
  const auto first_group = [](uint32_t groups) {
    Scenario scenario(groups);
    Script script = InGroups(1, groups, 2);
    script.tensors = 1;
    script.half_precision = script.reorder = false;
    script.final_tolerance = 1e3;
    Set(script.options, "compression", "topk:0.1");
    Set(script.options, "deterministic", true);
    ScriptedJob& job = scenario.Start(script);
    scenario.Finish(job);
    return job.results().at({script.rounds - 2, 0});
  };
  CHECK((first_group(2) == first_group(3)));
}

TEST_CASE("Groups whose places are on different nodes are refused by name") {
  Scenario scenario(1);
  ScriptedJob& job = scenario.Start(
      {.worker_nodes = {"w0", "w1", "w0", "w2"}, .shard_nodes = {"ps0"}, .groups = 2});
  scenario.cluster.timeline.RunFor(absl::Seconds(1));
  CHECK_THAT(job.Problems(), Catch::Matchers::ContainsSubstring(
                                 "rank 3 is on w2, and its place in another group is on w1"));
}

}  // namespace
}  // namespace banyan::sim
