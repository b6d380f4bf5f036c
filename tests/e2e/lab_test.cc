// `banyan lab`, and what jobs put on its links as the kernel counts it.
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "tests/e2e/labs.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Json = nlohmann::json;

// One round. A worker ends only when all have their results, so rank 0 can then read the counters.
Copies AfterRound(const std::string& op, const Arguments& flags) {
  const std::string script = absl::StrFormat(
      R"("$0" worker bench --op=%s --size=%d --rounds=1 >/dev/null &&
         if [ $RANK = 0 ]; then "$0" lab counters --json; fi)",
      op, kPayload);
  return Copies(
      Output(Lab(Arguments{"run"} + flags + Arguments{"--", "sh", "-c", script} + Banyan({}))));
}

const std::map<std::string, std::string> kLeafOf = {
    {"gpu0", "leaf0"}, {"gpu1", "leaf0"}, {"gpu2", "leaf1"}, {"gpu3", "leaf1"}};

TEST_CASE("With relays, every host's link carries one copy each way") {
  const Copies copies = AfterRound("allreduce", {Fabric(), "-n4"});
  for (const auto& [host, leaf] : kLeafOf) {
    CHECK_THAT(copies(host, leaf), About(1));
    CHECK_THAT(copies(leaf, host), About(1));
  }
  CHECK_THAT(copies("ps0", "leaf0"), About(1));
  CHECK_THAT(copies("leaf0", "ps0"), About(1));
}

TEST_CASE("Under unicast, the shard's link carries a copy for every worker") {
  const Copies copies = AfterRound("allreduce", {Fabric(), "-n4", "--routing=unicast"});
  CHECK_THAT(copies("ps0", "leaf0"), About(4));
  CHECK_THAT(copies("leaf0", "ps0"), About(4));
}

TEST_CASE("Without relays, a pull crosses each host's link once") {
  // Rank 0 first stores the parameters, which beside the shard crosses no link.
  const Copies copies =
      AfterRound("pull", {Fabric("none"), "-n5", "--worker-hosts=ps0,gpu[0,2,1,3]"});
  CHECK_THAT(copies("ps0", "leaf0"), About(1));
  for (const auto& [host, leaf] : kLeafOf) {
    CHECK_THAT(copies(leaf, host), About(1));
    CHECK(copies(host, leaf) < 1.15);
  }
}

TEST_CASE("Several workers on one host cost its link one copy") {
  for (const std::string relays : {"all", "none"}) {
    const Copies copies = AfterRound("allreduce", {Fabric(relays), "-n3", "--worker-hosts=gpu2"});
    CHECK_THAT(copies("gpu2", "leaf1"), About(1));
    CHECK_THAT(copies("leaf1", "gpu2"), About(1));
  }
}

TEST_CASE("Spines at half rate each carry half") {
  const Copies copies = AfterRound("allreduce", {Fabric("all", "200Mbps"), "-n4"});
  for (const std::string spine : {"spine0", "spine1"}) {
    CHECK_THAT(copies(spine, "leaf1"), Catch::Matchers::WithinAbs(0.5, 0.15));
    CHECK_THAT(copies("leaf1", spine), Catch::Matchers::WithinAbs(0.5, 0.15));
  }
}

TEST_CASE("Workers learn their places, and need not join Banyan") {
  const std::string out = Output(
      Lab({"run", Fabric(), "-n3", "--worker-hosts=gpu3,GPU1,gpu3", "--shard-hosts=gpu[0-1]", "--",
           "sh", "-ec",
           R"(ip route get $MASTER_ADDR >/dev/null; ip link show $GLOO_SOCKET_IFNAME >/dev/null
              echo $RANK $BANYAN_NODE $(uname -n) $LOCAL_RANK/$LOCAL_WORLD_SIZE $BANYAN_SHARDS)"}));
  const std::set<std::string> lines = absl::StrSplit(out, '\n', absl::SkipEmpty());
  CHECK(lines ==
        std::set<std::string>{"0 gpu3 gpu3 0/2 2", "1 gpu1 gpu1 0/1 2", "2 gpu3 gpu3 1/2 2"});
}

TEST_CASE("Any graph works, with any names") {
  // The short way is down, and the next shortest leads through a host.
  const RunningLab lab("--topology=" + WriteScratchFile("odd.yaml", R"yaml(
switches: [left, right, "../up", "$(id);x", core]
hosts: [-a, "b'ü", both]
relays: [both]
links:
  - {between: ["-a,both", left], rate: 1G}
  - {between: ["b'ü,both", right], rate: 1G}
  - {between: [left, right], rate: 1G, state: down}
  - {between: ["left,core", "../up"], rate: 1G}
  - {between: ["right,core", "$(id);x"], rate: 400G}
)yaml"));
  const Copies copies = lab.Exchange("-a", "b'ü");
  CHECK(copies("left", "right") == 0);
  CHECK_THAT(copies("-a", "left"), About(1));
  CHECK_THAT(copies("../up", "core") + copies("left", "both"), About(1));
  CHECK_THAT(Output(lab.Command("exec", {"--node=-a", "--", "ip", "route", "get", "198.18.0.7"})),
             ContainsSubstring("via 198.18.0.1 "));
}

TEST_CASE("Routes follow a link that is cut and restored") {
  const RunningLab lab(Fabric("none"));
  Output(lab.Command("link", {"leaf1", "spine0", "--down"}));
  const Copies cut = lab.Exchange("ps0", "gpu2");
  CHECK(cut("leaf0", "spine0") == 0);
  CHECK_THAT(cut("spine1", "leaf1"), About(1));

  Output(lab.Command("link", {"leaf1", "spine0", "--up"}));
  Output(lab.Command("link", {"spine1", "leaf0", "--down"}));
  const Copies moved = lab.Exchange("ps0", "gpu2");
  CHECK_THAT(moved("spine0", "leaf1"), About(1));
  CHECK_THAT(moved("spine1", "leaf1"), About(1));

  Output(lab.Command("link", {"leaf0", "spine0", "--down"}));
  CheckRefused(lab.Command("exec", {"ps0", "--", "bash", "-c", ": >/dev/tcp/gpu2/1"}), 1,
               "No route to host");
  CheckRefused(lab.Command("link", {"gpu0", "gpu1", "--down"}), 2, "there is no link between");
}

TEST_CASE("New trees go around a link that is cut in mid-round, though no route changes") {
  const RunningLab lab(Fabric());
  const auto in = [&](const std::string& node, const Arguments& command) {
    return lab.Command("exec", Arguments{node, "--"} + command);
  };
  const Process server(in("ps0", Banyan({"server"})));
  const Arguments bench = Banyan(
      {"worker", "bench", "--json", "--op=step", "--size=2MiB", "--rounds=1000000", "--workers=2"});
  const Process near(in("gpu0", bench + Arguments{"--rank=0"}));
  const Process far(in("gpu2", bench + Arguments{"--rank=1"}));
  REQUIRE(GoesOn(far));
  const auto job = [&] {
    return Json::parse(Output(in("ps0", Banyan({"status", "--json"}))))["jobs"][0];
  };
  const std::string used = absl::StrContains(job()["trees"].dump(), "spine0") ? "spine0" : "spine1";
  Output(in(used, {"sh", "-c", "ip link set $(ip -br link | grep -om1 '^link[0-9]*') down"}));
  REQUIRE(GoesOn(far));
  CHECK(job()["regroupings"] > 0);
  CHECK_THAT(job()["trees"].dump(), !ContainsSubstring(used));
}

TEST_CASE("Under a quorum, a worker behind a slow link is detached, and follows by unicast") {
  const RunningLab lab(Fabric());
  const auto in = [&](const std::string& node, const Arguments& command) {
    return lab.Command("exec", Arguments{node, "--"} + command);
  };
  const Process server(in("ps0", Banyan({"server"})));
  const Arguments bench = Banyan({"worker", "bench", "--json", "--op=step", "--size=8MiB",
                                  "--rounds=1000000", "--workers=3", "--quorum=2"});
  const Process near(in("gpu0", bench + Arguments{"--rank=0"}));
  const Process beside(in("gpu2", bench + Arguments{"--rank=1"}));
  const Process slow(in("gpu3", bench + Arguments{"--rank=2"}));
  REQUIRE(GoesOn(slow, 1));
  Output(lab.Command("link", {"gpu3", "leaf1", "--rate=50Mbps"}));
  const auto is_detached = [&] {
    const Json status = Json::parse(Output(in("ps0", Banyan({"status", "--json"}))));
    return status["jobs"][0]["workers"][2]["detached"] == true;
  };
  CHECK(Eventually(is_detached));
  CHECK(GoesOn(slow, 1));
  CHECK(GoesOn(near));
  Output(lab.Command("link", {"gpu3", "leaf1", "--rate=400Mbps"}));
  CHECK(Eventually([&] { return !is_detached(); }));
  CHECK_THAT(slow.out(), !ContainsSubstring(R"("counted": 0)"));
  CHECK(GoesOn(slow, 1));
}

TEST_CASE("Both ends of a link take a new rate") {
  const RunningLab lab(Fabric("none"));
  const auto shaping = [&](const std::string& node) {
    return Output(lab.Command("exec", {node, "--", "tc", "qdisc"}));
  };
  CHECK_THAT(shaping("gpu0"), ContainsSubstring("rate 400Mbit"));
  Output(lab.Command("link", {"gpu0", "leaf0", "--rate=3Mbps"}));
  CHECK_THAT(shaping("gpu0"), ContainsSubstring("rate 3Mbit"));
  CHECK_THAT(shaping("leaf0"), ContainsSubstring("rate 3Mbit"));
  CHECK_THAT(shaping("gpu1"), ContainsSubstring("rate 400Mbit"));
}

TEST_CASE("A link takes a delay, carries a job under it, and gives it up") {
  const RunningLab lab(Fabric("none"));
  const int without = lab.Processes();
  // A port that nobody listens on answers after one round trip.
  const auto round_trip = [&] {
    const absl::Time began = absl::Now();
    CheckRefused(lab.Command("exec", {"ps0", "--", "bash", "-c", ": >/dev/tcp/gpu0/1"}), 1,
                 "Connection refused");
    return absl::Now() - began;
  };
  Output(lab.Command("link", {"gpu0", "leaf0", "--delay=10ms"}));
  CHECK_THAT(lab.Exchange("ps0", "gpu0")("gpu0", "leaf0"), About(1));
  Output(lab.Command("link", {"gpu0", "leaf0", "--delay=0.3s"}));
  CHECK(round_trip() >= absl::Milliseconds(600));

  Output(lab.Command("link", {"gpu0", "leaf0", "--delay=0"}));
  round_trip();
  CHECK(Eventually([&] { return lab.Processes() == without; }));
  for (const std::string wrong : {"25", "-1ms", "11s"}) {
    CheckRefused(lab.Command("link", {"gpu0", "leaf0", "--delay=" + wrong}), 2,
                 "--delay takes a time with its unit");
  }
}

TEST_CASE("Nothing outlives a lab") {
  for (const int signal : {SIGKILL, SIGINT}) {
    RunningLab lab(Fabric());
    Process visitor(lab.Command("exec", {"gpu0", "--", "sh", "-c", "echo; exec sleep 1000"}));
    REQUIRE(Eventually([&] { return !visitor.out().empty(); }));
    // The scheduler, four relays and three sleepers.
    CHECK(lab.Processes() >= 8);
    lab.process().Signal(signal);
    CHECK(lab.process().Wait() == (signal == SIGKILL ? 128 + SIGKILL : 1));
    CHECK(visitor.Wait() == 128 + SIGKILL);
    CHECK(Eventually([&] { return lab.Processes() == 0; }));
    CHECK(!std::filesystem::exists("/dev/shm/banyan-lab"));
  }
}

TEST_CASE("A command's failure is the lab's") {
  const std::string fabric = Fabric("none");
  CheckRefused(Lab({"run", fabric, "-n1", "--", "sh", "-c", "exit 3"}), 1,
               "worker 0 exited with status 3");
  CheckRefused(Lab({"shell", fabric, "--", "no-such-program"}), 2, "cannot run 'no-such-program'");
  // Root makes no user namespace, so this one keeps whatever privileges the test has.
  Output(Banyan({"lab", "shell", fabric, "--", "sh", "-c",
                 R"("$0" lab exec leaf0 -- sh -c 'exit 7'; [ $? = 7 ])"}) +
         Banyan({}));
}

TEST_CASE("Refusals say what to do") {
  const std::string fabric = Fabric();
  const std::string large = WriteScratchFile(
      "large.yaml",
      R"({switches: [s], hosts: ["h[1-512]"], links: [{between: ["h[1-512]", s], rate: 1G}]})");
  CheckRefused(Banyan({"lab", "shell", "--topology", large}), 2, "a lab takes at most 512");
  CheckRefused(Banyan({"lab", "run", fabric, "-n1", "--worker-hosts=leaf0", "--", "true"}), 2,
               "--worker-hosts: the node 'leaf0' is a switch");
  CheckRefused(Banyan({"lab", "counters"}), 2, "--lab PID");
  CheckRefused(Banyan({"lab", "counters", absl::StrCat("--lab=", getpid())}), 1, "is no lab");
  CheckRefused(Banyan({"lab", "link", "a", "b"}), 2, "give --rate RATE");

  RequireNamespaces();
  // A user that has no id in its own namespace may make no more.
  CheckRefused(Arguments{"unshare", "--user"} + Banyan({"lab", "shell", fabric, "--", "true"}), 1,
               "kernel.apparmor_restrict_unprivileged_userns=0");
}

}  // namespace
}  // namespace banyan::testing
