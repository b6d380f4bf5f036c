// When hosts are probed, and what jobs then get.
#include "scheduler/network/explorer.h"

#include <catch2/catch_test_macros.hpp>

#include "lab/planning/workloads.h"
#include "tests/scheduler/network/bench.h"

namespace banyan::scheduler {
namespace {

// The hosts gpu0 to gpu7 stand in racks of two.
bool InOneRack(const std::string& a, const std::string& b) { return a.back() / 2 == b.back() / 2; }

struct ExplorerBench : NetworkBench {
  explicit ExplorerBench(std::optional<planning::Topology> file = std::nullopt)
      : NetworkBench(std::move(file)) {
    AddAll("gpu[0-7]");
    routers = [](const auto& a, const auto& b) { return InOneRack(a, b) ? 1 : 3; };
    rate = [this](const auto& a, const auto& b) { return host_rate / (InOneRack(a, b) ? 1 : 2); };
  }

  void Run(absl::Duration time = absl::Seconds(2)) {
    RunFor(time, [&] { explorer.Poll(now); });
  }
  void AddJob() {
    REQUIRE(fabric
                .AddJob(kJob, {.worker_nodes = planning::ExpandHostlist("gpu[0-7]").value(),
                               .shard_nodes = {"gpu0"},
                               .fits_probes = true})
                .ok());
  }
  Rate Pull() {
    REQUIRE(IsGranted({.upward = false, .averages = false}));
    const Rate granted = fabric.plan(kJob).booked ? *fabric.Granted(kJob) : Rate();
    fabric.Release(kJob, now);
    return granted;
  }

  Rate host_rate = Rate::Gbps(10);
  Explorer explorer{{fabric, probers, members, true, 1,
                     [this](std::string_view line) { log.emplace_back(line); }}};
};

TEST_CASE("Hosts are probed once, and later jobs are planned on what was found") {
  ExplorerBench bench;
  CHECK(bench.explorer.Explore(bench.peers, bench.now));
  bench.Run();
  CHECK(bench.log == std::vector<std::string>{"probed 'gpu[0-7]', and found 4 racks"});
  const int bursts = bench.bursts;
  CHECK(!bench.explorer.Explore(bench.peers, bench.now));
  CHECK(!bench.explorer.Explore(std::span(bench.peers).first(5), bench.now));
  bench.AddJob();
  CHECK(bench.Pull() > Rate::Gbps(9.9));
  bench.Run();
  CHECK(bench.bursts == bursts);

  // The name has come back on another machine.
  bench.peers.front()->registration.mutable_address()->set_host("elsewhere0");
  CHECK(bench.explorer.Explore(bench.peers, bench.now));
}

TEST_CASE("Jobs that overlap do not take what is known from each other") {
  ExplorerBench bench;
  const std::span first = std::span(bench.peers).first(4);
  const std::span last = std::span(bench.peers).last(5);
  for (const std::span hosts : {first, last}) {
    CHECK(bench.explorer.Explore(hosts, bench.now));
    bench.Run();
  }
  CHECK(!bench.explorer.Explore(first, bench.now));
  CHECK(!bench.explorer.Explore(last, bench.now));
}

TEST_CASE("Bursts hold a running job's rounds, and one that never pauses spoils only the rates") {
  ExplorerBench bench;
  bench.AddJob();
  SECTION("It pauses") {
    bench.explorer.Explore(bench.peers, bench.now);
    while (bench.bursts == 0) bench.Run(absl::Milliseconds(1));
    CHECK(!bench.IsGranted());
    bench.Run();
    bench.fabric.Poll(bench.now);
    CHECK(bench.fabric.Granted(kJob).has_value());
    CHECK(bench.Pull() > Rate());
  }
  SECTION("It does not") {
    REQUIRE(bench.IsGranted());
    bench.explorer.Explore(bench.peers, bench.now);
    bench.Run();
    CHECK(bench.fabric.topology()->SwitchNames().size() == 5);
    CHECK(bench.Pull() == Rate());
  }
}

TEST_CASE("A rate that was measured too low is put right later") {
  ExplorerBench bench;
  bench.host_rate = Rate::Gbps(4);
  bench.explorer.Explore(bench.peers, bench.now);
  bench.Run();
  bench.AddJob();
  CHECK(bench.Pull() < Rate::Gbps(4.1));
  bench.host_rate = Rate::Gbps(10);
  bench.Run(absl::Seconds(70));
  CHECK(bench.Pull() > Rate::Gbps(9.9));
}

TEST_CASE("Hosts that seem slower than their like are measured again within seconds") {
  ExplorerBench bench;
  const auto quiet = bench.rate;
  bench.rate = [&](const auto& a, const auto& b) {
    return std::min(quiet(a, b), Rate::Gbps(InOneRack(a, "gpu6") || InOneRack(b, "gpu6") ? 4 : 10));
  };
  bench.explorer.Explore(bench.peers, bench.now);
  bench.Run();
  bench.AddJob();
  CHECK(bench.Pull() < Rate::Gbps(4.1));
  bench.rate = quiet;
  bench.Run(absl::Seconds(7));
  CHECK(bench.Pull() > Rate::Gbps(9.9));
}

TEST_CASE("Bursts hold a job for only a part of its timeout") {
  ExplorerBench bench;
  bench.AddJob();
  for (const PeerPtr& peer : bench.peers) peer->registration.set_timeout_ms(400);
  bench.explorer.Explore(bench.peers, bench.now);
  while (bench.bursts == 0) bench.Run(absl::Milliseconds(1));
  bench.Run(absl::Milliseconds(200));
  CHECK(bench.IsGranted());
}

TEST_CASE("Where bursts are blocked, jobs run unpaced and the scheduler says so once") {
  ExplorerBench bench;
  bench.host_rate = Rate();
  CHECK(bench.explorer.Explore(bench.peers, bench.now));
  bench.Run(absl::Minutes(10));
  CHECK(!bench.explorer.Explore(bench.peers, bench.now));
  REQUIRE(bench.log.size() == 1);
  CHECK(
      bench.log.front().starts_with("warning: jobs on 'gpu[0-7]' are planned as if on one switch"));
  bench.AddJob();
  CHECK(bench.Pull() == Rate());
}

TEST_CASE("Two hosts, one machine and RDMA get no probes") {
  ExplorerBench bench;
  CHECK(!bench.explorer.Explore(std::span(bench.peers).first(2), bench.now));
  SECTION("One machine") {
    for (const PeerPtr& peer : bench.peers)
      peer->registration.mutable_address()->set_host_only(true);
  }
  SECTION("RDMA") { bench.peers.front()->registration.mutable_address()->add_cards(); }
  CHECK(!bench.explorer.Explore(bench.peers, bench.now));
  bench.Run();
  CHECK(bench.bursts == 0);
}

TEST_CASE("With a file, nobody waits and no burst is sent, but wrong racks are named") {
  ExplorerBench bench(lab::SpineLeafTopology({.leaves = 2, .hosts_per_leaf = 4}));
  CHECK(!bench.explorer.Explore(bench.peers, bench.now));
  bench.Run(absl::Minutes(2));
  CHECK(bench.bursts == 0);
  CHECK(bench.explorer.Notes().size() == 2);
  CHECK(bench.log.size() == 2);
}

}  // namespace
}  // namespace banyan::scheduler
