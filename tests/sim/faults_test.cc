#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/sim/scenario.h"
#include "tests/support/process.h"

namespace banyan::sim {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string ErrorOf(const Process& process) {
  return std::string(process.outcome().value_or(absl::UnknownError("it has not ended")).message());
}

TEST_CASE("A worker or shard that is lost for good at any moment ends the job with its name") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, SpineLeaf(), {.window_bytes = 4096});
    Timeline& rng = scenario.cluster.timeline;
    if (rng.OneIn(2)) scenario.AddRelays(Switches());
    ScriptedJob& job = scenario.Start({.worker_nodes = Names("w", 6),
                                       .shard_nodes = Names("ps", 2),
                                       .seed = seed,
                                       .rounds = 30,
                                       .reorder = true,
                                       .barriers = true});
    REQUIRE(rng.RunUntil([&] { return job.rounds_finished() > 0; }, absl::Seconds(5)));
    rng.RunFor(rng.UpTo(absl::Milliseconds(20)));

    const uint64_t index = rng.Below(2);
    Process& victim = seed % 2 == 0 ? job.worker(index + 2) : job.shard(index);
    const std::string name = " on " + victim.node();
    rng.OneIn(2) ? victim.Kill() : victim.Freeze();
    rng.RunFor(absl::Seconds(65));

    for (Process* member : {&job.worker(0), &job.worker(2), &job.worker(3), &job.worker(5),
                            &job.shard(0), &job.shard(1)}) {
      if (member != &victim) REQUIRE_THAT(ErrorOf(*member), ContainsSubstring(name));
    }
    scenario.CheckNothingIsHeld();
  }
}

TEST_CASE(
    "New trees go around a relay or a link, and the round ends within 3 s of simulated time") {
  for (uint64_t seed = 0; seed < 45; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed, SpineLeaf(), {.window_bytes = 4096});
    Timeline& rng = scenario.cluster.timeline;
    scenario.AddRelays(Switches());
    ScriptedJob& job = scenario.Start({.worker_nodes = Names("w", 8),
                                       .shard_nodes = Names("ps", 2),
                                       .seed = seed,
                                       .rounds = 8,
                                       .reorder = true,
                                       .skip = true});
    REQUIRE(rng.RunUntil([&] { return job.rounds_finished() > 0; }, absl::Seconds(5)));
    rng.RunFor(rng.UpTo(absl::Milliseconds(5)));
    const std::string relay = Switches()[rng.Below(Switches().size())];
    if (seed % 3 == 0) scenario.relays.at(relay)->Kill();
    if (seed % 3 == 1) scenario.relays.at(relay)->Freeze();
    if (seed % 3 == 2)
      scenario.cluster.Cut(absl::StrCat("leaf", rng.Below(4)), absl::StrCat("spine", rng.Below(2)));
    scenario.Finish(job, absl::Seconds(3));
  }
}

TEST_CASE("A job goes on without its scheduler, and the next one books its links again") {
  Scenario scenario(1);
  Cluster& cluster = scenario.cluster;
  scenario.AddRelays(Switches());
  ScriptedJob& job =
      scenario.Start({.worker_nodes = Names("w", 4), .shard_nodes = Names("ps", 2), .rounds = 400});
  REQUIRE(cluster.timeline.RunUntil([&] { return job.rounds_finished() == 5; }, absl::Seconds(1)));
  cluster.KillScheduler();
  REQUIRE(cluster.timeline.RunUntil([&] { return job.rounds_finished() == 20; }, absl::Seconds(1)));
  SECTION("it returns") {
    cluster.StartScheduler();
    CHECK(cluster.timeline.RunUntil([&] { return !cluster.Peek().links().empty(); },
                                    absl::Seconds(1)));
    scenario.Finish(job);
    scenario.CheckNothingIsHeld();
  }
  SECTION("it never does") { scenario.Finish(job); }
}

TEST_CASE("A plan for one job opens nothing in another") {
  Scenario scenario(1, "");
  std::vector<std::string> openings;
  scenario.cluster.on_message = [&](const Process& /*to*/, const proto::SchedulerMessage& message) {
    for (const std::string& tree : message.plan().trees()) openings.push_back(tree);
  };
  ScriptedJob& other =
      scenario.Start({.name = "a", .worker_nodes = {"w0"}, .shard_nodes = {"ps0"}, .rounds = 100});
  ScriptedJob& job =
      scenario.Start({.name = "b", .worker_nodes = {"w0"}, .shard_nodes = {"ps0"}, .rounds = 100});
  REQUIRE(scenario.cluster.timeline.RunUntil([&] { return job.rounds_finished() == 2; },
                                             absl::Seconds(1)));
  const net::ClusterKey key("simulated token");
  const net::OpenedTree foreign = net::ReadOpening(openings.at(0), key).value();
  const net::OpenedTree own = net::ReadOpening(openings.at(1), key).value();
  REQUIRE(foreign.part.key.transfer.job != own.part.key.transfer.job);

  struct Intruder final : net::Transport::Observer {
    memory::Payload Place(net::ConnectionId /*connection*/,
                          const net::FrameHeader& header) override {
      return pool.Take(header.payload_bytes);
    }
    void OnFrame(net::ConnectionId /*connection*/, net::Frame frame) override {
      heard += frame.payload.view();
    }
    void OnBroken(net::ConnectionId /*connection*/, const absl::Status& /*cause*/) override {}
    memory::BufferPool pool;
    std::string heard;
  };
  static Intruder intruder;  // It outlives the cluster.
  net::Transport& host = scenario.cluster.AddRelay("w1").transport();
  host.Observe(intruder);
  host.Send(host.Dial(own.part.children[0].target, absl::Seconds(1)),
            {{.type = net::FrameType::kOpen}, {}, intruder.pool.Copy(foreign.child_openings[0])});
  scenario.Finish(job);
  scenario.Finish(other);
  CHECK_THAT(intruder.heard, ContainsSubstring("another process answers"));
}

TEST_CASE("A job past the scheduler's limit is refused at once") {
  Scenario scenario(1, "");
  for (size_t job = 0; job < scheduler::kMaxJobs; ++job)
    scenario.cluster.AddShard("ps0", {.job = absl::StrCat(job)});
  scenario.cluster.timeline.RunFor(absl::Milliseconds(10));
  const Process& last = scenario.cluster.AddShard("ps0");
  scenario.cluster.timeline.RunFor(absl::Milliseconds(10));
  CHECK_THAT(ErrorOf(last), ContainsSubstring("the limit of 4096 jobs is reached"));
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

TEST_CASE("A standby that comes just after another follows its shard at once") {
  Scenario scenario(1);
  Cluster& cluster = scenario.cluster;
  for (const char* node : {"ps0", "ps1"}) cluster.AddShard(node, {.job = "job"});
  Process& worker =
      cluster.AddWorker({.node = "w0", .options = OptionsFor(1, 2)}, [](const absl::Status&) {});
  cluster.timeline.RunFor(absl::Milliseconds(500));
  worker.Run(
      [&] { worker.worker().Declare({.model = {{{.name = "w"}}}}, [](const absl::Status&) {}); });
  for (const int standbys : {1, 2}) {
    cluster.AddShard(absl::StrCat("w", standbys), {.job = "job", .standby = true});
    cluster.timeline.RunFor(absl::Milliseconds(500));
    const auto status = cluster.Peek();
    CHECK(std::ranges::count_if(status.jobs(0).members(),
                                [](const auto& each) { return each.standby(); }) == standbys);
  }
}

TEST_CASE("An attempt with another number of shards gets the servers that were started for it") {
  // The old attempt takes the new servers for standbys, and may be at any point of assigning them.
  for (uint64_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    Cluster& cluster = scenario.cluster;
    const bool keeps = seed % 2 == 1;
    server::ServerOptions options{.job = "job"};
    if (keeps) options.checkpoints.folder = testing::ScratchPath("checkpoints");
    int declared = 0;
    const auto start = [&](uint32_t attempt) -> Process& {
      Process& shard = cluster.AddShard("ps0", options);
      if (attempt > 0) cluster.AddShard("ps1", options);
      cluster.timeline.RunFor(cluster.timeline.UpTo(absl::Milliseconds(2)));
      Process& worker = cluster.AddWorker(
          {.node = "w0", .attempt = attempt, .options = OptionsFor(1, 1 + attempt)},
          [](const absl::Status&) {});
      cluster.timeline.RunFor(absl::Milliseconds(500));
      worker.Run([&] {
        worker.worker().Declare({.model = {{{.name = "w"}}}}, [&](const absl::Status& status) {
          declared += status.ok() ? 1 : 0;
        });
      });
      cluster.timeline.RunFor(absl::Milliseconds(500));
      return shard;
    };
    const Process& old = start(0);
    const Process& current = start(1);
    REQUIRE(declared == 2);
    CHECK(old.outcome().value().ok() == keeps);
    if (!keeps) CHECK_THAT(ErrorOf(old), ContainsSubstring("superseded by attempt 1"));
    CHECK(!current.outcome());
  }
}

TEST_CASE("A disk that hangs is named, and holds up neither training nor the job's end for ever") {
  Scenario scenario(1);
  Cluster& cluster = scenario.cluster;
  const Process& shard = cluster.AddShard(
      "ps0", {.job = "job", .checkpoints = {.folder = testing::ScratchPath("checkpoints")}});
  Process& worker =
      cluster.AddWorker({.node = "w0", .options = OptionsFor(1, 1), .timeout = absl::Seconds(30)},
                        [](const absl::Status&) {});
  cluster.timeline.RunFor(absl::Milliseconds(10));
  int done = 0;
  const auto count = [&](const absl::Status& status) { done += status.ok() ? 1 : 0; };
  worker.Run([&] { worker.worker().Declare({.model = {{{.name = "w"}}}}, count); });
  cluster.timeline.RunFor(absl::Seconds(1));
  cluster.disk_latency = absl::Hours(10'000);
  worker.Run([&] {
    worker.worker().EndRound(count);
    worker.worker().Checkpoint(count);
  });
  cluster.timeline.RunFor(absl::Seconds(31));
  const std::string wait = "shard 0 on ps0 is still writing the checkpoint of 1 round after 30s";
  CHECK(cluster.Peek().jobs(0).checkpoint_error() == wait);
  worker.Run([&] {
    worker.worker().EndRound(count);
    worker.worker().Stop();
  });
  cluster.timeline.RunFor(absl::Seconds(1));
  CHECK(done == 3);
  CHECK_THAT(ErrorOf(shard), ContainsSubstring(wait));
}

TEST_CASE("With no checkpoint, an attempt that comes with a new server starts afresh") {
  Scenario scenario(1);
  Cluster& cluster = scenario.cluster;
  const Process& survivor = cluster.AddShard("ps0");
  int declared = 0;
  for (const uint32_t attempt : {0, 1}) {
    Process& shard = cluster.AddShard("ps1");
    Process& worker =
        cluster.AddWorker({.node = "w0", .attempt = attempt, .options = OptionsFor(1, 2)},
                          [](const absl::Status&) {});
    cluster.timeline.RunFor(absl::Milliseconds(10));
    worker.Run([&] {
      worker.worker().Declare({.model = {{{.name = "w"}}}},
                              [&](const absl::Status& status) { declared += status.ok() ? 1 : 0; });
    });
    cluster.timeline.RunFor(absl::Seconds(2));
    shard.Kill();
    worker.Kill();
    cluster.timeline.RunFor(absl::Milliseconds(10));
  }
  CHECK(declared == 2);
  CHECK(!survivor.outcome());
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
