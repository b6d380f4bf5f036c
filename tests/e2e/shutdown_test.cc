#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "tests/support/daemons.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

const Arguments kEndless = {"--op=step", "--size=2MiB", "--rounds=1000000"};

std::vector<pid_t> Descendants(pid_t parent) {
  std::vector<pid_t> all;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string stat = ReadFile(entry.path() / "stat");
    if (stat.find(')') == std::string::npos ||
        std::stoi(stat.substr(stat.rfind(')') + 4)) != parent)
      continue;
    all.push_back(std::stoi(stat));
    for (const pid_t below : Descendants(all.back())) all.push_back(below);
  }
  return all;
}

TEST_CASE(
    "Servers, spare ones too, exit with status 0 when their job ends, and its name is free again") {
  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartRelays(AllSwitches());
  for (const std::string op : {"pull", "allreduce", "step"}) {
    std::vector<Process*> members;
    for (const char* node : {"ps0", "ps1", "ps2"}) members.push_back(&daemons.StartShard(node));
    REQUIRE(Eventually([&] { return daemons.Status()["jobs"][0]["shards"].size() == 3; }));
    for (int rank = 0; rank < 3; ++rank) {
      members.push_back(&daemons.StartBench(rank, 3, {"--shards=2", "--rounds=2", "--op", op}));
    }
    for (Process* member : members) CHECK(member->Wait() == 0);
    CHECK(Eventually([&] { return daemons.HoldsNothing(); }));

    std::istringstream lines(members.back()->out());
    int rounds = 0;
    for (std::string line; std::getline(lines, line); ++rounds) {
      const nlohmann::json round = nlohmann::json::parse(line);
      CHECK(round.at("round") == rounds);
      CHECK(round.at("verified") == true);
      CHECK(round.at("start_s") < round.at("end_s"));
      CHECK_THAT(members[3]->out(), ContainsSubstring(round.at("checksum")));
    }
    CHECK(rounds == 2);
  }
}

TEST_CASE("A member that is lost for good ends the job with its name, and nothing stays held") {
  const std::string victim = GENERATE("worker 2 on w2", "shard 1 on ps1");
  const int signal = GENERATE(SIGKILL, SIGSTOP, SIGTERM);
  CAPTURE(victim, signal);
  Daemons daemons(
      {"--topology", SpineLeafFile(), "--peer-timeout", signal == SIGSTOP ? "3" : "60"});
  daemons.StartRelays({"spine0", "spine1", "leaf0", "leaf1"});
  std::vector<Process*> members = {&daemons.StartShard("ps0"), &daemons.StartShard("ps1")};
  for (int rank = 0; rank < 4; ++rank) {
    members.push_back(
        &daemons.StartBench(rank, 4, kEndless + Arguments{"--shards=2", "--timeout=5"}));
  }
  const Process* target = members[victim.starts_with("shard") ? 1 : 4];
  REQUIRE(Eventually([&] { return !members.back()->out().empty(); }));

  target->Signal(signal);
  for (Process* member : members) {
    if (member == target) continue;
    CHECK(member->Wait(absl::Seconds(30)) == 1);
    CHECK_THAT(member->err(), ContainsSubstring(victim));
  }
  CHECK(Eventually([&] { return daemons.HoldsNothing(); }));
}

TEST_CASE("Idle daemons exit with status 0 on SIGTERM and SIGINT") {
  const int signal = GENERATE(SIGTERM, SIGINT);
  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartRelays({"leaf0"});
  Process& relay = daemons.last();
  Process& shard = daemons.StartShard("ps0");
  REQUIRE(Eventually([&] { return daemons.Status()["jobs"].size() == 1; }));
  for (Process* daemon : {&shard, &relay, &daemons.scheduler()}) {
    daemon->Signal(signal);
    CHECK(daemon->Wait() == 0);
  }
}

TEST_CASE("A relay outlasts its scheduler, and registers with the next") {
  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartRelays({"leaf0"});
  daemons.RestartScheduler();
  CHECK(Eventually([&] { return daemons.Status()["relays"].size() == 1; }));
}

TEST_CASE("banyan run leaves no process behind, however it is stopped") {
  const int signal = GENERATE(SIGINT, SIGTERM, SIGKILL);
  // The shell makes each worker a grandchild.
  Process run(Banyan({"run", "-n", "2", "--topology", SpineLeafFile(), "--", "sh", "-c",
                      "\"$@\"; exit", "sh"}) +
              Banyan(Arguments{"worker", "bench", "--json"} + kEndless));
  REQUIRE(Eventually([&] { return !run.out().empty(); }));
  const std::vector<pid_t> started = Descendants(run.pid());
  CHECK(started.size() == 1 + 6 + 1 + 2 + 2);
  run.Signal(signal);
  CHECK(run.Wait() == (signal == SIGKILL ? 128 + SIGKILL : 1));
  const auto all_gone = [&] { return std::ranges::none_of(started, IsRunning); };
  CHECK(Eventually(all_gone, signal == SIGKILL ? kPatience : absl::Seconds(2)));
}

TEST_CASE("banyan run stops the rest when one worker fails, also one that ignores SIGTERM") {
  Process run(Banyan(
      {"run", "-n", "2", "--", "sh", "-c", "trap '' TERM; [ $RANK = 1 ] && exit 7; sleep 1000"}));
  CHECK(run.Wait() == 1);
  CHECK_THAT(run.err(), ContainsSubstring("worker 1 exited with status 7"));
}

}  // namespace
}  // namespace banyan::testing
