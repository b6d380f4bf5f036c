// Faults in mid-round, with real processes. checkpoint_test.cc has those that need a checkpoint.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "tests/support/daemons.h"

namespace banyan::testing {

namespace {

using Catch::Matchers::ContainsSubstring;
using Json = nlohmann::json;

// Four workers that check every element of every round, on two shards, through four relays.
class EndlessJob : public Daemons {
 public:
  explicit EndlessJob(const Arguments& flags = {}, const Arguments& server_flags = {})
      : Daemons({"--topology", SpineLeafFile(), "--peer-timeout=4"}),
        flags_(flags + Arguments{"--size=2MiB", "--rounds=1000000", "--shards=2"}) {
    for (const char* node : {"spine0", "spine1", "leaf0", "leaf1"}) {
      StartRelays({node});
      relays.push_back(&last());
    }
    for (const char* node : {"ps0", "ps1"}) shards.push_back(&StartShard(node, server_flags));
    for (int rank = 0; rank < 4; ++rank) workers.push_back(&StartWorker(rank));
    REQUIRE(AllGoOn());
  }

  Process& StartWorker(int rank, const Arguments& flags = {}) {
    return StartBench(rank, 4, flags_ + flags);
  }
  bool AllGoOn() const {
    return std::ranges::all_of(workers, [](const Process* worker) { return GoesOn(*worker); });
  }
  Json Job() { return Status()["jobs"][0]; }

  // Every worker has had the same bits in every round, and the first has missed none.
  void CheckCopies() const {
    std::map<int, Json> checksums;
    for (const Process* worker : workers) {
      int count = 0;
      for (const Json& round : RoundsOf(*worker)) {
        REQUIRE(checksums.try_emplace(round["round"], round["checksum"]).first->second ==
                round["checksum"]);
        if (worker == workers[0]) REQUIRE(round["round"] == count++);
      }
    }
  }

  std::vector<Process*> relays;
  std::vector<Process*> shards;
  std::vector<Process*> workers;

 private:
  const Arguments flags_;
};

size_t NewestCheckpoint(const std::string& folder) {
  Process check(Banyan({"checkpoint", "check", folder}));
  REQUIRE(check.Wait() == 0);
  return std::stoul(check.out().substr(check.out().find("good: ") + 6));
}

TEST_CASE("New trees go around a relay that dies or freezes") {
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  EndlessJob job(signal == SIGKILL ? Arguments{"--op=allreduce"}
                                   : Arguments{"--op=step", "--transport=tcp"});
  REQUIRE_THAT(job.Job()["trees"].dump(), ContainsSubstring("leaf1"));
  job.relays.back()->Signal(signal);
  REQUIRE(job.AllGoOn());
  CHECK_THAT(job.Job()["trees"].dump(), !ContainsSubstring("leaf1"));
  job.CheckCopies();
}

TEST_CASE("A job goes on without its scheduler, and the next one books its links again") {
  EndlessJob job({"--op=step"});
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  job.scheduler().Signal(signal);
  REQUIRE(job.AllGoOn());
  job.RestartScheduler();
  CHECK(Eventually([&] {
    const Json status = job.Status();
    return !status["links"].empty() && status["relays"].size() == 4 &&
           status["jobs"][0]["workers"].size() == 4;
  }));
  REQUIRE(job.AllGoOn());
  job.CheckCopies();
}

TEST_CASE(
    "With --min-workers the rest go on, and a worker that comes takes part from the next round") {
  const auto [signal, flag] =
      GENERATE(table<int, std::string>({{SIGKILL, "--op=step"},
                                        {SIGSTOP, "--op=step"},
                                        {SIGTERM, "--op=allreduce"},
                                        {SIGKILL, "--op=pull"},
                                        {SIGKILL, "--compression=int8"},
                                        {SIGKILL, "--compression=lossless"}}));
  CAPTURE(signal, flag);
  EndlessJob job({flag, "--min-workers=3"});
  Process& victim = *job.workers.back();
  job.workers.pop_back();
  victim.Signal(signal);
  REQUIRE(Eventually([&] { return job.Job()["workers"].size() == 3; }));
  REQUIRE(job.AllGoOn());
  if (signal == SIGTERM) CHECK(victim.Wait() == 0);

  const size_t missed = RoundsOf(*job.workers[0]).size();
  victim.Signal(SIGCONT);
  job.workers.push_back(signal == SIGSTOP ? &victim : &job.StartWorker(3));
  REQUIRE(job.AllGoOn());
  CHECK(RoundsOf(*job.workers.back()).back()["round"] > missed);
  job.CheckCopies();
}

TEST_CASE("Without --min-workers the rest wait, and a restarted worker takes its rank back") {
  EndlessJob job({"--op=step"});
  job.workers[2]->Signal(SIGKILL);
  REQUIRE(Eventually([&] { return job.Job()["state"] == "waiting"; }));
  CHECK_THAT(job.Job()["detail"].dump(), ContainsSubstring("worker 2 on w2 died"));
  job.workers[2] = &job.StartWorker(2);
  REQUIRE(job.AllGoOn());
  job.CheckCopies();
}

TEST_CASE("A frozen worker's successor gets its rank, however soon it comes") {
  EndlessJob job({"--op=step"});
  job.workers[2]->Signal(SIGSTOP);
  job.workers[2] = &job.StartWorker(2);
  REQUIRE(job.AllGoOn());
  job.CheckCopies();
}

TEST_CASE("A standby takes over from a shard that dies or freezes, and no round is lost") {
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  EndlessJob job({"--op=step"});
  // The second time, it is the first standby that goes.
  const Process* shard = job.shards[0];
  for (const char* node : {"ps2", "ps0"}) {
    const Process& standby = job.StartShard(node, {"--standby"});
    REQUIRE(job.AwaitStandby());
    REQUIRE(job.AllGoOn());
    std::exchange(shard, &standby)->Signal(signal);
    REQUIRE(job.AllGoOn());
    REQUIRE(job.Job()["standbys"].empty());
  }
  job.CheckCopies();
}

TEST_CASE("A new attempt replaces the old one, and goes on from the shards' state") {
  EndlessJob job({"--op=step"});
  const std::vector<Process*> old = job.workers;
  const size_t done = RoundsOf(*old[0]).size();
  old[1]->Signal(SIGKILL);
  for (int rank = 0; rank < 4; ++rank)
    job.workers[rank] = &job.StartWorker(rank, {"--attempt=1", absl::StrCat("--node=w", 3 - rank)});
  REQUIRE(job.AllGoOn());
  CHECK(RoundsOf(*job.workers[0]).front()["round"] >= done);
  CHECK(old[0]->Wait() == 1);
  CHECK_THAT(old[0]->err(), ContainsSubstring("superseded by attempt 1"));
}

TEST_CASE(
    "At SIGTERM to all, every process finishes its round and exits 0, and a checkpoint has that "
    "round") {
  const std::string folder = ScratchPath("checkpoints");
  EndlessJob job({"--op=step"}, {"--checkpoint-dir", folder});
  std::vector<Process*> all = job.shards;
  all.insert(all.end(), job.workers.begin(), job.workers.end());
  all.push_back(&job.scheduler());
  for (const Process* process : all) process->Signal(SIGTERM);
  for (Process* process : all) {
    const int status = process->Wait();
    INFO(process->err());
    CHECK(status == 0);
  }
  // A worker reports a round only after the barrier that follows it.
  const size_t unreported = NewestCheckpoint(folder) - RoundsOf(*job.workers[0]).size();
  CHECK(unreported <= 1);
}

TEST_CASE("A scheduler that is stopped first has its jobs write a checkpoint") {
  const std::string folder = ScratchPath("checkpoints");
  EndlessJob job({"--op=step"}, {"--checkpoint-dir", folder});
  const size_t done = RoundsOf(*job.workers[0]).size();
  job.scheduler().Signal(SIGTERM);
  CHECK(job.scheduler().Wait() == 0);
  CHECK(NewestCheckpoint(folder) >= done);
  CHECK(job.AllGoOn());
}

TEST_CASE("An attempt with another number of shards goes on from where the last one stood") {
  const Arguments keep = {"--checkpoint-dir", ScratchPath("checkpoints")};
  EndlessJob job({"--op=step"}, keep);
  const size_t done = RoundsOf(*job.workers[0]).size();
  for (const char* node : {"ps0", "ps1", "ps2"}) job.StartShard(node, keep);
  for (int rank = 0; rank < 4; ++rank)
    job.workers[rank] = &job.StartBench(
        rank, 4, {"--op=step", "--size=2MiB", "--rounds=1000000", "--attempt=1", "--shards=3"});
  REQUIRE(job.AllGoOn());
  CHECK(RoundsOf(*job.workers[0]).front()["round"] >= done);
  for (Process* shard : job.shards) CHECK(shard->Wait() == 0);
}

TEST_CASE("banyan run stops with a checkpoint at SIGTERM, and the same command goes on from it") {
  const Arguments command =
      Banyan({"run", "-n2", "--checkpoint-dir", ScratchPath("checkpoints"), "--"}) +
      Banyan({"worker", "bench", "--op=step", "--size=1MiB", "--rounds=1000000", "--json"});
  int next = 0;
  for (int launch = 0; launch < 2; ++launch) {
    Process run(command);
    REQUIRE(GoesOn(run, 10));
    run.Signal(SIGTERM);
    const int status = run.Wait();
    INFO(run.err());
    CHECK(status == 0);
    CHECK(RoundsOf(run).front()["round"] == next);
    next = RoundsOf(run).back()["round"].get<int>() + 1;
  }
}

TEST_CASE("banyan run lets a job go on without the workers that --min-workers can spare") {
  const std::string script =
      R"([ $RANK = 1 ] && exit 7; exec "$0" worker bench --size=4KiB --rounds=3)";
  Process run(Banyan({"run", "-n3", "--min-workers=2", "--", "sh", "-c", script}) + Banyan({}),
              {{"BANYAN_PEER_TIMEOUT", "3"}});
  CHECK(run.Wait() == 0);
  CHECK_THAT(run.err(), ContainsSubstring("worker 1 exited with status 7, and the job went on"));
}

}  // namespace

}  // namespace banyan::testing
