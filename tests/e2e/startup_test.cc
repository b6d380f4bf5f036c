#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/support/daemons.h"
#include "tests/support/sockets.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

void CheckFails(Process& process, int status, const std::string& message) {
  CHECK(process.Wait() == status);
  CHECK_THAT(process.err(), ContainsSubstring(message));
}

TEST_CASE("Workers, shards and relays may all start before the scheduler") {
  Socket held;
  const std::string address = absl::StrCat("127.0.0.1:", held.Reserve());
  const Variables variables = {{"BANYAN_SCHEDULER", address}};
  const Arguments bench = {"worker", "bench", "--workers=2", "--size=64KiB", "--rounds=3"};
  Process first(Banyan(bench + Arguments{"--rank=0", "--node=w0"}), variables);
  Process shard(Banyan({"ps", "--node=ps0"}), variables);
  Process relay(Banyan({"relay", "--node=leaf0"}), variables);
  for (const Process* early : {&first, &shard, &relay}) {
    REQUIRE(
        Eventually([&] { return absl::StrContains(early->err(), "waiting for the scheduler"); }));
  }
  const Process scheduler(
      Banyan({"scheduler", "--listen", address, "--topology", SpineLeafFile()}));
  Process second(Banyan(bench + Arguments{"--rank=1", "--node=w1"}), variables);
  CHECK(first.Wait() == 0);
  CHECK(second.Wait() == 0);
  CHECK(shard.Wait() == 0);
  CHECK(Eventually([&] { return absl::StrContains(scheduler.err(), "relay leaf0 registered"); }));
}

TEST_CASE("A scheduler that never comes is named when the timeout ends") {
  Socket held;
  const std::string address = absl::StrCat("127.0.0.1:", held.Reserve());
  const Arguments command = GENERATE(Arguments{"status"}, Arguments{"relay"}, Arguments{"server"},
                                     Arguments{"worker", "bench", "--rank=0", "--workers=1"});
  Process process(Banyan(command + Arguments{"--scheduler", address, "--timeout=0.2"}));
  CheckFails(process, 1, "cannot reach the scheduler at " + address);
}

TEST_CASE("A join that cannot complete ends with the ranks and shards that are missing") {
  Daemons daemons;
  Process& shard = daemons.StartShard("ps0");
  Process& patient = daemons.StartBench(0, 5, {"--shards=2"});
  REQUIRE(Eventually([&] {
    nlohmann::json job = daemons.Status()["jobs"][0];
    return job["workers"].size() == 1 && job["shards"].size() == 1;
  }));
  Process& hasty = daemons.StartBench(2, 5, {"--shards=2", "--timeout=0.5"});
  for (Process* member : {&hasty, &patient, &shard}) {
    CheckFails(*member, 1, "still missing ranks 1, 3-4 and shard 1");
  }
}

TEST_CASE("A second live worker of a rank, other options and an unknown node are refused by name") {
  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartRelays({"leaf0"});
  Process& first = daemons.StartBench(0, 2);
  REQUIRE(Eventually([&] { return daemons.Status()["jobs"].size() == 1; }));

  CheckFails(daemons.StartBench(0, 2, {"--node=w5"}), 1, "rank 0 is taken by a live worker on w0");
  CheckFails(daemons.StartBench(1, 3), 1, "rank 1 has --workers 3, but rank 0 has --workers 2");
  CheckFails(daemons.Start({"relay", "--node=leaf0"}), 1, "a relay is already running on leaf0");
  for (Process* stranger :
       {&daemons.StartBench(1, 2, {"--node=gpu99"}), &daemons.StartShard("gpu99"),
        &daemons.Start({"relay", "--node=gpu99"})}) {
    CHECK(stranger->Wait() > 0);
    CHECK_THAT(stranger->err(), ContainsSubstring("'gpu99'") && ContainsSubstring("topology"));
  }
  daemons.StartShard("ps0");
  CHECK(daemons.StartBench(1, 2).Wait() == 0);
  CHECK(first.Wait() == 0);
}

TEST_CASE("The hop is named when control connects but data cannot flow") {
  const bool swallowed = GENERATE(false, true);
  Socket dead_end;
  const std::string address = absl::StrCat("127.0.0.1:", dead_end.Reserve());
  if (swallowed) dead_end.Listen();
  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartRelays({"leaf0"});
  Process& shard = daemons.StartShard("ps0");
  Process& healthy = daemons.StartBench(0, 2, {"--timeout=6"});
  Process& unreachable = daemons.StartBench(1, 2, {"--timeout=6", "--advertise", address});
  for (Process* member : {&healthy, &unreachable, &shard}) {
    CheckFails(*member, 1, "the hop from relay leaf0 to worker 1 on w1 at " + address);
  }
  CHECK(Eventually([&] { return daemons.HoldsNothing(); }));
}

TEST_CASE("A peer without the token gets nowhere") {
  Daemons daemons({}, {{"BANYAN_TOKEN", "the-long-secret-of-this-test"}});
  const std::string token = GENERATE("", "a-guess");
  for (const Arguments& command : {Arguments{"status"}, Arguments{"relay"}, Arguments{"server"},
                                   Arguments{"worker", "bench", "--rank=0", "--workers=1"}}) {
    Process& stranger = daemons.Start(command, {{"BANYAN_TOKEN", token}});
    CheckFails(stranger, 1, "BANYAN_TOKEN is missing or wrong");
    CHECK(stranger.out().empty());
  }
  CHECK(daemons.HoldsNothing());
  daemons.StartShard("ps0");
  CHECK(daemons.StartBench(0, 1).Wait() == 0);
  CHECK_THAT(daemons.scheduler().err(), !ContainsSubstring("the-long-secret-of-this-test"));
}

TEST_CASE("Without a token, or with a short one, no daemon listens beyond loopback") {
  const Arguments command =
      GENERATE(Arguments{"scheduler"}, Arguments{"relay"}, Arguments{"server"},
               Arguments{"worker", "bench", "--rank=0", "--workers=1"});
  Process daemon(Banyan(command + Arguments{"--listen=0.0.0.0:0"}),
                 {{"BANYAN_TOKEN", GENERATE("", "fifteen letters")}});
  CheckFails(daemon, 2, "--insecure");
}

TEST_CASE("A port in use is named") {
  Socket taken;
  const std::string address = absl::StrCat("127.0.0.1:", taken.Reserve());
  taken.Listen();
  Process daemon(Banyan({GENERATE("scheduler", "relay"), "--listen", address}));
  CheckFails(daemon, 1, "cannot listen on " + address);
}

TEST_CASE("Empty, silent and garbled connections harm nothing") {
  Daemons daemons({"--topology", SpineLeafFile()},
                  {{"BANYAN_TOKEN", "the-long-secret-of-this-test"}});
  daemons.StartRelays({"leaf0"});
  Process& shard = daemons.StartShard("ps0");
  std::deque<Socket> strangers;
  for (const std::string& address :
       {daemons.address(), daemons.Status()["relays"][0]["address"].get<std::string>()}) {
    const uint16_t port = std::stoi(address.substr(address.find(':') + 1));
    REQUIRE(Socket().Connect(port));
    REQUIRE(strangers.emplace_back().Connect(port));
    Socket garbled;
    REQUIRE(garbled.Connect(port));
    garbled.Send("GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n");
    CHECK(Eventually([&] { return garbled.Closed(); }));
  }
  daemons.StartBench(0, 2);
  CHECK(daemons.StartBench(1, 2).Wait() == 0);
  CHECK(shard.Wait() == 0);
}

TEST_CASE("A broken topology file gets status 2, with file, line and cause") {
  static const std::string file = WriteScratchFile("broken.yaml", R"(switches: [leaf0]
hosts: [w0]
links:
  - {between: [w0, leaf0], rate: 100}
)");
  const Arguments command =
      GENERATE(Arguments{"scheduler", "--listen=127.0.0.1:0", "--topology", file},
               Arguments{"run", "-n", "1", "--topology", file, "--", "true"},
               Arguments{"plan", "--source=w0", "--to=w0", "--topology", file},
               Arguments{"topology", "check", file});
  Process process(Banyan(command));
  CheckFails(process, 2, file + ":4: ");
  CHECK_THAT(process.err(), ContainsSubstring("ambiguous"));
}

TEST_CASE("Bad usage gets status 2 at once, and names the flag") {
  const auto [flags, message] = GENERATE(table<Arguments, std::string>({
      {{"--workers=2"}, "--rank (BANYAN_RANK) is required"},
      {{"--rank=2", "--workers=2"}, "--rank 2 must be below --workers 2"},
      {{"--rank=-1", "--workers=2"}, "--rank (BANYAN_RANK) must be a whole number"},
      {{"--rank=0", "--workers=1", "--routing=ring"}, "'ring'"},
      {{"--rank=0", "--workers=1", "--op=gather"}, "'gather'"},
      {{"--rank=0", "--workers=1", "--size=16M"}, "--size"},
      {{"--rank=0", "--workers=1", "--size=900TiB"}, "--size"},
      {{"--rank=0", "--workers=1", "--timeout=0"}, "--timeout"},
      {{"--rank=0", "--workers=1", "--interface=nowhere0"}, "no interface matches 'nowhere0'"},
      {{"--rank=0", "--workers=1", "--scheduler=a:b"}, "--scheduler"},
      {{"--rank=0", "--workers=1", "--colour"}, "--colour"},
  }));
  Process bench(Banyan(Arguments{"worker", "bench"} + flags));
  CheckFails(bench, 2, message);
}

}  // namespace
}  // namespace banyan::testing
