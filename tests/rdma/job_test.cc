// These tests run whole jobs of real processes over RDMA.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "tests/rdma/cards.h"
#include "tests/support/daemons.h"
#include "tests/support/model_file.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr uint64_t kMiB = 1 << 20;
const absl::Duration kEmulatedPatience = 3 * kPatience;

// One relay, and 2 shards. An emulated machine can stall for a long time.
struct Cluster : Daemons {
  explicit Cluster(int engines = 1)
      : Daemons({"--peer-timeout=60", "--no-pacing", "--topology", WriteScratchFile("rack.yaml", R"(
switches: [leaf]
hosts: ["w[0-3]", "ps[0-1]"]
relays: [leaf]
links: [{between: ["w[0-3],ps[0-1]", leaf], rate: 100Gbps}]
)")},
                {{"BANYAN_SHARDS", "2"}, {"BANYAN_IO_THREADS", absl::StrCat(engines)}}) {
    StartRelays({"leaf"});
    relay = &last();
  }

  void StartShards() {
    for (const char* node : {"ps0", "ps1"}) members.push_back(&StartShard(node));
  }

  void AwaitRound(int round) const {
    const std::string line = absl::StrCat(R"("round": )", round, ",");
    const bool reached = Eventually([&] { return absl::StrContains(members.back()->out(), line); },
                                    kEmulatedPatience);
    INFO(members.back()->err());
    REQUIRE(reached);
  }

  Process* relay = nullptr;
  std::vector<Process*> members;
};

uint64_t LoopbackBytes() { return std::stoull(ReadFile("/sys/class/net/lo/statistics/rx_bytes")); }

Arguments WithLittleLockedMemory(const Arguments& arguments) {
  return Arguments{"prlimit", "--memlock=8388608"} + Banyan(arguments);
}

TEST_CASE("A version goes from a publisher's memory to its subscriber over verbs") {
  constexpr size_t kBytes = 4 * kMiB + 1;
  const std::string model = RandomModelFile(kBytes, 1);
  Cluster cluster;
  const uint64_t loopback = LoopbackBytes();
  const std::string folder = ScratchPath("staged");
  const Arguments sync = {"worker", "sync", "--transport=rdma"};
  cluster.Start(sync + Arguments{"--subscribe", folder, "--node=w0"});
  cluster.Start(sync +
                Arguments{"--publish", WriteScratchFile("model", model), "--watch", "--node=ps0"});
  const std::string file = folder + "/model.safetensors";
  REQUIRE(Eventually([&] { return std::filesystem::exists(file); }, kEmulatedPatience));
  CHECK((ReadFile(file) == model));
  CHECK(LoopbackBytes() - loopback < kBytes / 4);
}

TEST_CASE("A relay, 2 shards and 3 workers move every element over verbs, with no copy") {
  constexpr uint64_t kRounds = 3;
  constexpr uint64_t kSize = 4 * kMiB;
  const auto [op, engines] =
      GENERATE(table<std::string, int>({{"step", 1}, {"allreduce", 1}, {"step", 2}}));
  CAPTURE(op, engines);
  Cluster cluster(engines);
  const uint64_t first = CardCounter("rxe0", "rcvd_pkts");
  const uint64_t second = CardCounter("rxe1", "rcvd_pkts");
  const uint64_t loopback = LoopbackBytes();
  cluster.StartShards();
  for (int rank = 0; rank < 3; ++rank) {
    cluster.members.push_back(
        &cluster.StartBench(rank, 3,
                            {"--transport=rdma", "--op", op, "--size", absl::StrCat(kSize),
                             "--rounds", absl::StrCat(kRounds), "--chunk-size=128KiB"}));
  }
  for (Process* member : cluster.members) {
    const int status = member->Wait(kEmulatedPatience);
    INFO(member->err());
    REQUIRE(status == 0);
  }
  for (const Process* worker : std::span(cluster.members).last(3)) {
    const std::vector<std::string> lines = absl::StrSplit(worker->out(), '\n', absl::SkipEmpty());
    CHECK(lines.size() == kRounds);
    for (const std::string& line : lines) CHECK(nlohmann::json::parse(line)["verified"] == true);
  }

  // Each round crosses four links, up and down: three workers', and the shards' between them.
  constexpr uint64_t kPackets = kRounds * 8 * kSize / kRocePacketBytes;
  const uint64_t on_first = CardCounter("rxe0", "rcvd_pkts") - first;
  const uint64_t on_second = CardCounter("rxe1", "rcvd_pkts") - second;
  CHECK(on_first + on_second >= kPackets);
  CHECK(std::min(on_first, on_second) > kPackets / 8);
  CHECK(LoopbackBytes() - loopback < kSize / 8);

  REQUIRE(Eventually([&] { return cluster.HoldsNothing(); }));
  const nlohmann::json status = cluster.Status();
  INFO(status);
  const nlohmann::json& job = status["ended_jobs"][0];
  for (const nlohmann::json* members : {&status["relays"], &job["shards"], &job["workers"]}) {
    for (const nlohmann::json& member : *members) {
      CHECK((member["rdma"]["written"] > 0 && member["rdma"]["landed"] > 0));
      CHECK(member["rdma"]["copies"] == 0);
    }
  }
}

TEST_CASE("One tree mixes RDMA, TCP and shared memory, and status shows which") {
  Cluster cluster;
  cluster.StartShards();
  for (const Arguments& flags : {Arguments{"--node=w0"}, {"--node=w0"}, {"--rdma-devices=none"}}) {
    const int rank = static_cast<int>(cluster.members.size()) - 2;
    cluster.members.push_back(&cluster.StartBench(
        rank, 3, flags + Arguments{"--size=1MiB", "--rounds=100000", "--compute=0.5"}));
  }
  cluster.AwaitRound(1);
  const nlohmann::json status = cluster.Status();
  INFO(status);
  std::set<std::string> hops;
  const nlohmann::json& job = status["jobs"][0];
  for (const nlohmann::json* members : {&status["relays"], &job["shards"], &job["workers"]}) {
    for (const nlohmann::json& member : *members) {
      for (const nlohmann::json& hop : member["hops"]) {
        hops.insert(hop["to"].get<std::string>() + " " + hop["transport"].get<std::string>());
      }
    }
  }
  for (const char* hop :
       {"relay leaf rdma", "worker 0 on w0 rdma", "worker 1 on w0 shm", "worker 2 on w2 tcp"}) {
    CAPTURE(hop);
    CHECK(hops.contains(hop));
  }
  const std::string why = "worker 2 on w2 has no RDMA: it was started with --rdma-devices none";
  CHECK_THAT(cluster.relay->err(), ContainsSubstring("warning: ") && ContainsSubstring(why));
  Process& text = cluster.Start({"status", "--timeout=30"});
  REQUIRE(text.Wait() == 0);
  CHECK_THAT(text.out(), ContainsSubstring("tcp, since " + why));
}

TEST_CASE("When a worker is killed, the others give up in time, and the relay keeps nothing") {
  Cluster cluster;
  cluster.StartShards();
  for (int rank = 0; rank < 3; ++rank) {
    cluster.members.push_back(&cluster.StartBench(
        rank, 3, {"--transport=rdma", "--size=4MiB", "--rounds=100000", "--timeout=15"}));
  }
  cluster.AwaitRound(0);
  const uint64_t packets = BothCards("rcvd_pkts");
  REQUIRE(Eventually([&] { return BothCards("rcvd_pkts") > packets + 500; }));
  REQUIRE(CountHeld("qp", cluster.relay->pid()) > 0);

  cluster.members.back()->Signal(SIGKILL);
  const absl::Time deadline = absl::Now() + absl::Seconds(15 + 5);
  cluster.members.pop_back();
  for (Process* member : cluster.members) {
    CHECK(member->Wait(deadline - absl::Now()) == 1);
    CHECK_THAT(member->err(), ContainsSubstring("worker 2 on w2"));
  }
  REQUIRE(Eventually([&] { return cluster.HoldsNothing(); }));
  for (const char* kind : {"qp", "cq", "mr"}) CHECK(CountHeld(kind, cluster.relay->pid()) == 0);
}

TEST_CASE("A job goes on over RDMA when its relay dies, and then a worker") {
  Cluster cluster;
  cluster.StartShards();
  const size_t first = cluster.members.size();
  for (int rank = 0; rank < 3; ++rank) {
    cluster.members.push_back(&cluster.StartBench(
        rank, 3,
        {"--transport=rdma", "--op=step", "--size=1MiB", "--rounds=100000", "--min-workers=2"}));
  }
  const Process& survivor = *cluster.members[first];
  for (const Process* victim : {cluster.relay, cluster.members.back()}) {
    REQUIRE(GoesOn(survivor, 1));
    victim->Signal(SIGKILL);
    REQUIRE(GoesOn(survivor, 2));
  }
}

TEST_CASE("With little locked memory, auto warns and uses TCP, and rdma fails with the remedy") {
  const std::string cause =
      "locked memory is limited to 8 MiB, and RDMA needs at least 1 GiB; set `ulimit -l "
      "unlimited`";
  const std::string transport = GENERATE("auto", "rdma");
  Daemons daemons({"--peer-timeout=60"});
  Process shard(WithLittleLockedMemory({"server", "--node=ps0", "--scheduler", daemons.address()}));
  Process& worker = daemons.StartBench(0, 1, {"--transport", transport, "--rounds=1"});
  CHECK(worker.Wait() == (transport == "auto" ? 0 : 1));
  CHECK_THAT(shard.err(), ContainsSubstring("warning: using TCP and not RDMA: " + cause));
  if (transport == "rdma") {
    CHECK_THAT(worker.err(), ContainsSubstring("shard 0 on ps0 has no RDMA: " + cause));
  }
}

TEST_CASE("The doctor measures the rate to another node over RDMA") {
  Cluster cluster;
  Process& doctor = cluster.Start({"doctor", "--node=w0", "--rdma-devices=rxe0"});
  CHECK(doctor.Wait() == 0);
  CHECK_THAT(doctor.out(), ContainsSubstring("to leaf over rdma"));
}

TEST_CASE("The doctor tries each card, and says how to mend what is wrong") {
  Process well(Banyan({"doctor", "--json"}));
  CHECK(well.Wait() == 0);
  CHECK(nlohmann::json::parse(well.out())["cards"] == nlohmann::json::parse(R"([
      {"device": "rxe0", "port": 1, "gid": 1, "ip": "192.0.2.1"},
      {"device": "rxe1", "port": 1, "gid": 1, "ip": "198.51.100.1"}])"));
  CHECK_THAT(well.out(),
             ContainsSubstring("rxe1:1 wrote a chunk to itself") && !ContainsSubstring("warning"));

  for (const auto& [command, remedy] : std::initializer_list<std::pair<Arguments, std::string>>{
           {WithLittleLockedMemory({"doctor"}), "ulimit -l unlimited"},
           {Banyan({"doctor", "--rdma-gid=0"}), "leave --rdma-gid out"},
           {Banyan({"doctor", "--rdma-devices=mlx5_0"}), "this host has rxe0:1, rxe1:1"}}) {
    Process ill(command);
    CHECK(ill.Wait() == 1);
    CHECK_THAT(ill.out(), ContainsSubstring(remedy));
  }
}

}  // namespace
}  // namespace banyan::testing
