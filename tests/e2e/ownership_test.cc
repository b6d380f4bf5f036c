// State has one owner, moves only forward, and is never thrown away, with real processes.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tests/support/ranks.h"
#include "tests/support/sockets.h"

namespace banyan::testing {

namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Json = nlohmann::json;

Arguments Endless() { return {"--op=step", "--rounds=100000000", "--transport=tcp"}; }

bool Says(const Process& process, std::string_view words) {
  return Eventually([&] { return absl::StrContains(process.err(), words); });
}

uint64_t NumberOf(const Json& round) { return round["round"]; }

bool NeverWentBack(const Process& worker) {
  const std::vector<Json> rounds = RoundsOf(worker);
  return std::ranges::adjacent_find(rounds, std::greater_equal(), NumberOf) == rounds.end();
}

std::set<uint64_t> CheckpointsIn(const fs::path& folder) {
  std::set<uint64_t> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("round-")) found.insert(std::stoull(name.substr(6)));
  }
  return found;
}

// Steps one tensor, and calls `before` ahead of each round, which may change the gradient.
std::string Train(const Daemons& daemons, int workers, const Options& options, uint64_t rounds,
                  const std::function<Status(Worker&, std::vector<float>&)>& before) {
  return Errors(RunRanks(daemons, workers, options, [&](Worker& worker) {
    std::vector<float> weights(40'000, 1);
    RETURN_UNLESS_OK(worker.Declare({{"w", {40'000}, weights}}, {Sgd{1}}));
    while (worker.round() < rounds) {
      std::vector<float> gradient(weights.size(), 1);
      RETURN_UNLESS_OK(before(worker, gradient));
      worker.Pull("w", weights);
      worker.Push("w", gradient);
      RETURN_UNLESS_OK(worker.EndRound().Wait());
    }
    return Status();
  }));
}

TEST_CASE("A shard that wakes while its job is suspended does not take the job back") {
  const bool checkpoints = GENERATE(false, true);
  const Arguments keep =
      checkpoints ? Arguments{"--checkpoint-dir", ScratchPath("kept"), "--checkpoint-rounds=50"}
                  : Arguments();
  Daemons daemons({"--peer-timeout=2"});
  const Process& stale = daemons.StartShard("ps0", keep);
  const Process& heir = daemons.StartShard("ps1", keep + Arguments{"--standby"});
  const Process& worker = daemons.StartBench(0, 1, Endless());
  REQUIRE(daemons.AwaitStandby());
  REQUIRE(GoesOn(worker));
  stale.Signal(SIGSTOP);
  REQUIRE(GoesOn(worker, 200));

  for (const Process* member : {&heir, &worker}) member->Signal(SIGSTOP);
  REQUIRE(Eventually([&] { return daemons.Status()["jobs"].empty(); }));
  stale.Signal(SIGCONT);
  REQUIRE(Says(daemons.scheduler(), "is taken up again"));
  for (const Process* member : {&heir, &worker}) member->Signal(SIGCONT);
  REQUIRE(Says(daemons.scheduler(), "had gone further"));
  REQUIRE(GoesOn(worker, 200));
  CHECK(NeverWentBack(worker));
}

TEST_CASE("A job with no checkpoints waits for a shard that has only paused") {
  Daemons daemons({"--peer-timeout=2"});
  const Process& shard = daemons.StartShard("ps0");
  const Process& worker = daemons.StartBench(0, 1, Endless());
  REQUIRE(GoesOn(worker));
  shard.Signal(SIGSTOP);
  REQUIRE(Eventually(
      [&] { return absl::StrContains(daemons.Status()["jobs"].dump(), "neither a standby nor"); }));
  shard.Signal(SIGCONT);
  REQUIRE(GoesOn(worker));
  CHECK(NeverWentBack(worker));
}

TEST_CASE("A job outlasts a suspension that is longer than its timeout") {
  Daemons daemons({"--peer-timeout=2"}, {{"BANYAN_TIMEOUT", "4"}});
  std::vector<const Process*> all = {&daemons.StartShard("ps0")};
  if (GENERATE(false, true)) all.push_back(&daemons.scheduler());
  for (int rank = 0; rank < 2; ++rank) all.push_back(&daemons.StartBench(rank, 2, Endless()));
  REQUIRE(GoesOn(*all.back()));
  for (const Process* process : all) process->Signal(SIGSTOP);
  absl::SleepFor(absl::Seconds(6));
  for (const Process* process : all) process->Signal(SIGCONT);
  REQUIRE(GoesOn(*all.back(), 100));
  CHECK(NeverWentBack(*all.back()));
}

TEST_CASE("A live run keeps its folder, and a crash frees it at once") {
  const std::string folder = ScratchPath("checkpoints");
  const Arguments keep = {"--checkpoint-dir", folder, "--checkpoint-rounds=20"};
  Daemons first;
  Process& owner = first.StartShard("ps0", keep);
  const Process& worker = first.StartBench(0, 1, Endless());
  REQUIRE(GoesOn(worker, 50));

  Daemons second;
  Process& rival = second.StartShard("ps1", keep + Arguments{"--timeout=2"});
  Process& refused = second.StartBench(0, 1, Endless());
  CHECK(refused.Wait() == 1);
  CHECK(rival.Wait() == 1);
  CHECK_THAT(refused.err(), ContainsSubstring("is in use by a running job, 'default' on ps0"));
  const uint64_t newest = *CheckpointsIn(folder).rbegin();
  CHECK(Eventually([&] { return *CheckpointsIn(folder).rbegin() > newest; }));

  owner.Signal(SIGKILL);
  owner.Wait();
  const Process& heir = second.StartShard("ps1", keep);
  const Process& resumed = second.StartBench(0, 1, Endless());
  REQUIRE(GoesOn(resumed));
  CHECK(NumberOf(RoundsOf(resumed).front()) > newest);
  CHECK_THAT(resumed.err(), ContainsSubstring("from the checkpoint " + folder + "/round-"));
  CHECK_THAT(heir.err(), !ContainsSubstring("waiting"));

  // The first run must not take the second's checkpoints for its own.
  Process& late = first.StartShard("ps2", keep);
  CHECK(late.Wait() == 2);
  CHECK_THAT(late.err(), ContainsSubstring("another run, of job 'default' on ps1, has taken"));
}

TEST_CASE("A run that has lost its folder while it lives writes there no more") {
  const fs::path folder = ScratchPath("checkpoints");
  Daemons first;
  const Process& old =
      first.StartShard("ps0", {"--checkpoint-dir", folder, "--checkpoint-rounds=20"});
  REQUIRE(GoesOn(first.StartBench(0, 1, Endless()), 50));
  // So it would go on a file system whose locks do not reach the other run's host.
  old.Signal(SIGSTOP);
  fs::remove(folder / ".owner");
  Daemons second;
  Process& heir = second.StartShard("ps1", {"--checkpoint-dir", folder});
  REQUIRE(GoesOn(second.StartBench(0, 1, Endless())));
  heir.Signal(SIGTERM);
  REQUIRE(heir.Wait() == 0);

  const uint64_t newest = *CheckpointsIn(folder).rbegin();
  old.Signal(SIGCONT);
  CHECK(Says(old, "another run, of job 'default' on ps1, has taken"));
  CHECK(GoesOn(first.last(), static_cast<int>(newest) + 100));
  CHECK(*CheckpointsIn(folder).rbegin() == newest);
}

TEST_CASE("A server whose job's name has gone to another run saves before it ends") {
  const fs::path folder = ScratchPath("checkpoints");
  Daemons daemons;
  Process& shard = daemons.StartShard("ps0", {"--checkpoint-dir", folder});
  Process& worker = daemons.StartBench(0, 1, Endless());
  REQUIRE(GoesOn(worker, 50));
  shard.Signal(SIGSTOP);
  worker.Signal(SIGKILL);
  worker.Wait();
  daemons.RestartScheduler();
  daemons.StartShard("ps1");
  const Process& other = daemons.StartBench(0, 1, Endless());
  REQUIRE(GoesOn(other));

  shard.Signal(SIGCONT);
  CHECK(shard.Wait() == 1);
  CHECK_THAT(shard.err(), ContainsSubstring("has been started anew"));
  CHECK(*CheckpointsIn(folder).rbegin() > NumberOf(RoundsOf(worker).back()));
  CHECK(GoesOn(other));
}

TEST_CASE("A server that sees another folder is refused, and the job goes on with the next") {
  const Arguments keep = {"--checkpoint-dir", ScratchPath("checkpoints")};
  Daemons daemons;
  const Process& shard = daemons.StartShard("ps0", keep);
  const Process& worker = daemons.StartBench(0, 1, Endless());
  REQUIRE(GoesOn(worker));
  REQUIRE(Says(daemons.scheduler(), "wrote the checkpoint"));
  if (const bool replacement = GENERATE(false, true); replacement) shard.Signal(SIGKILL);
  Process& unmounted = daemons.StartShard("ps1", {"--checkpoint-dir", ScratchPath("empty")});
  CHECK(unmounted.Wait() == 2);
  CHECK_THAT(unmounted.err(), ContainsSubstring("is not the folder that the job writes to"));
  daemons.StartShard("ps2", keep);
  CHECK(GoesOn(worker));
}

TEST_CASE("Another launch neither supersedes a running one nor inherits from a dead one") {
  Daemons daemons;
  const auto launch = [&](const std::string& folder, int attempt) -> Process& {
    return daemons.Start(
        Arguments{"worker", "bench", "--json", "--size=64KiB"} + Endless(),
        {{"RANK", "0"},
         {"WORLD_SIZE", "1"},
         {"GROUP_WORLD_SIZE", "1"},
         {"TORCHELASTIC_RUN_ID", "none"},
         {"TORCHELASTIC_RESTART_COUNT", absl::StrCat(attempt)},
         {"TORCHELASTIC_ERROR_FILE", absl::StrCat(folder, "/attempt_", attempt, "/0/error.json")}});
  };
  daemons.StartShard("ps0");
  Process& first = launch("first", 0);
  REQUIRE(GoesOn(first));
  Process& retry = launch("second", 1);
  CHECK(retry.Wait() != 0);
  CHECK_THAT(retry.err(), ContainsSubstring("belongs to another launch"));
  REQUIRE(GoesOn(first));

  first.Signal(SIGKILL);
  const Process& own = launch("first", 1);
  REQUIRE(GoesOn(own));
  CHECK(NumberOf(RoundsOf(own).front()) > 0);
  CHECK_THAT(own.err(), ContainsSubstring("from the state that its shards hold"));

  own.Signal(SIGKILL);
  const Process& other = launch("second", 2);
  REQUIRE(GoesOn(other));
  CHECK(NumberOf(RoundsOf(other).front()) == 0);
}

TEST_CASE("Two steps of a Slurm job never make up one job, unless each is only a part of it") {
  const bool whole = GENERATE(false, true);
  Daemons daemons({}, {{"SLURM_JOB_ID", "77"}});
  const auto task = [&](int step, int rank) -> Process& {
    return daemons.Start(Arguments{"worker", "bench", "--json", "--size=64KiB"} + Endless(),
                         {{"RANK", absl::StrCat(rank)},
                          {"WORLD_SIZE", "2"},
                          {"SLURM_STEP_ID", absl::StrCat(step)},
                          {"SLURM_STEP_NUM_TASKS", whole ? "2" : "1"}});
  };
  daemons.StartShard("ps0");
  const Process& first = task(0, 0);
  REQUIRE(Eventually([&] { return daemons.Status()["jobs"][0]["workers"].size() == 1; }));
  Process& other = task(1, 1);
  if (whole) {
    CHECK(other.Wait() != 0);
    CHECK_THAT(other.err(), ContainsSubstring("belongs to another launch"));
    task(0, 1);
  }
  CHECK(GoesOn(first));
}

TEST_CASE("An mpirun under Slurm is one launch, though only some of its ranks are in a step") {
  Daemons daemons({}, {{"SLURM_JOB_ID", "77"}});
  const Arguments bench = Arguments{"worker", "bench", "--json", "--size=64KiB"} + Endless();
  daemons.StartShard("ps0");
  // mpirun starts the first rank itself, and the second through a step of two daemons.
  const Process& first =
      daemons.Start(bench, {{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "2"}});
  daemons.Start(bench, {{"OMPI_COMM_WORLD_RANK", "1"},
                        {"OMPI_COMM_WORLD_SIZE", "2"},
                        {"SLURM_STEP_ID", "0"},
                        {"SLURM_STEP_NUM_TASKS", "2"}});
  CHECK(GoesOn(first));
}

TEST_CASE("A round that loses a worker starts over, and no mean is over fewer than all") {
  Daemons daemons;
  daemons.StartShard("ps0");
  const auto reduce = [](Worker& worker, bool drops_out) {
    std::vector<float> early(1000);
    std::vector<float> late(1000);
    Status status;
    do {
      status = worker.Declare({{"early", {1000}, early}, {"late", {1000}, late}});
      while (status.ok() && worker.round() < 2) {
        early = late = std::vector<float>(1000, static_cast<float>(100 * worker.rank()));
        status = worker.AllReduce("early", early).Wait();
        if (drops_out && worker.round() == 1) return Expect(false, "it drops out");
        if (!status.ok()) break;
        worker.AllReduce("late", late);
        status = worker.EndRound().Wait();
        if (status.ok())
          RETURN_UNLESS_OK(Expect(early[0] == 50 && late == early, "means are of all"));
      }
    } while (status.code() == Status::Code::kRewound);
    return status;
  };
  const auto run = [&](int rank, bool drops_out) {
    Result<Worker> worker = Worker::Join(
        {.scheduler = daemons.address(), .rank = rank, .workers = 2, .timeout_seconds = 60});
    RETURN_UNLESS_OK(worker.status());
    RETURN_UNLESS_OK(reduce(*worker, drops_out));
    return worker->Close();
  };
  std::vector<Status> statuses(2);
  {
    const std::jthread survivor([&] { statuses[0] = run(0, false); });
    CHECK(!run(1, true).ok());
    statuses[1] = run(1, false);
  }
  CheckAllOk(statuses);
}

TEST_CASE("A NaN is reported, and the last finite checkpoint stays") {
  const std::string folder = ScratchPath("checkpoints");
  Daemons daemons;
  Process& shard = daemons.StartShard("ps0", {"--checkpoint-dir", folder, "--checkpoint-keep=2"});
  CHECK(Train(daemons, 1, {}, 8, [](Worker& worker, std::vector<float>& gradient) {
          if (worker.round() == 3) gradient.back() = NAN;
          return worker.Checkpoint().Wait();
        }).empty());
  CHECK(shard.Wait() == 0);
  CHECK(CheckpointsIn(folder) == std::set<uint64_t>{3, 7, 8});
  for (const Process* told : {&shard, &daemons.scheduler()})
    CHECK_THAT(told->err(), ContainsSubstring("'w' has values that are not finite"));
  Process check(Banyan({"checkpoint", "check", folder}));
  CHECK(check.Wait() == 2);
  CHECK_THAT(check.out(),
             ContainsSubstring("8: diverged: 'w'") && ContainsSubstring("good: 3 rounds"));
}

TEST_CASE("A job that times out saves its rounds first") {
  const std::string folder = ScratchPath("checkpoints");
  Daemons daemons;
  Process& shard = daemons.StartShard("ps0", {"--checkpoint-dir", folder});
  const std::string errors =
      Train(daemons, 2, {.timeout_seconds = 2}, 9, [&](Worker& worker, std::vector<float>&) {
        return Expect(worker.rank() == 0 || worker.round() < 5 || shard.Wait() == 1,
                      "the shard fails");
      });
  CHECK_THAT(errors, ContainsSubstring("rank 1") && !ContainsSubstring("expected"));
  CHECK(CheckpointsIn(folder).contains(5));
}

TEST_CASE("Shards save by themselves when their job ends or stops without a scheduler") {
  const bool stopped = GENERATE(false, true);
  const std::string folder = ScratchPath("checkpoints");
  Daemons daemons;
  const Arguments flags = {"--checkpoint-dir", folder, "--timeout=6"};
  const std::array shards = {&daemons.StartShard("ps0", flags), &daemons.StartShard("ps1", flags)};
  const std::string errors = Train(daemons, 1, {.shards = 2, .timeout_seconds = 6}, 7,
                                   [&](Worker& worker, std::vector<float>&) {
                                     if (worker.round() == 2) daemons.scheduler().Signal(SIGKILL);
                                     if (!stopped || worker.round() < 5) return Status();
                                     for (const Process* shard : shards) shard->Signal(SIGTERM);
                                     for (Process* shard : shards) shard->Wait();
                                     return Expect(false, "it is stopped");
                                   });
  CHECK(errors.empty() == !stopped);
  for (Process* shard : shards) CHECK(shard->Wait() == 0);
  Process check(Banyan({"checkpoint", "check", folder}));
  CHECK(check.Wait() == 0);
  CHECK_THAT(check.out(), ContainsSubstring(stopped ? "good: 5 rounds" : "good: 7 rounds"));
}

TEST_CASE("A worker that no data reaches is set aside, where the job can do without it") {
  Daemons daemons({"--peer-timeout=4"});
  daemons.StartShard("ps0");
  const Arguments flags = Endless() + Arguments{"--min-workers=1"};
  const Process& worker = daemons.StartBench(0, 2, flags);
  REQUIRE(GoesOn(worker));
  Socket dead_end;
  const std::string address = absl::StrCat("127.0.0.1:", dead_end.Reserve());
  Process& aside =
      daemons.StartBench(1, 2, flags + Arguments{"--advertise", address, "--timeout=3"});
  REQUIRE(Says(daemons.scheduler(), "worker 1 on w1 is set aside"));
  CHECK(aside.Wait() == 1);
  CHECK_THAT(aside.err(), ContainsSubstring("no data reaches it"));
  CHECK(GoesOn(worker, 100));
  CHECK(NeverWentBack(worker));
}

TEST_CASE("A server refuses to start on a file system that cannot rename folders") {
  Daemons daemons;
  Process& server = daemons.Start({"server", "--checkpoint-dir", ScratchPath("bucket")},
                                  {{"LD_PRELOAD", fs::absolute("tests/e2e/no_rename.so")}});
  CHECK(server.Wait() == 2);
  CHECK_THAT(server.err(), ContainsSubstring("need a file system that renames folders"));
}

TEST_CASE("Checkpoints are open only to those who may write in their folder") {
  const auto [given, expected] =
      GENERATE(table<int, int>({{0755, 0700}, {0775, 0770}, {0777, 0777}, {01777, 0700}}));
  const fs::path folder = ScratchPath("checkpoints");
  fs::create_directories(folder);
  fs::permissions(folder, static_cast<fs::perms>(given));
  Daemons daemons;
  Process& shard = daemons.StartShard("ps0", {"--checkpoint-dir", folder});
  REQUIRE(Train(daemons, 1, {}, 1, [](Worker&, std::vector<float>&) { return Status(); }).empty());
  REQUIRE(shard.Wait() == 0);
  REQUIRE(CheckpointsIn(folder).contains(1));
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    CAPTURE(entry.path());
    CHECK(static_cast<int>(entry.status().permissions()) ==
          (entry.is_directory() ? expected : expected & 0666));
  }
}

}  // namespace

}  // namespace banyan::testing
