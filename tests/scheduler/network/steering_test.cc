// Which links get the blame for stalls, and how they are derated and taken back.
#include "scheduler/network/steering.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include "lab/planning/workloads.h"
#include "tests/scheduler/network/bench.h"

namespace banyan::scheduler {
namespace {

using Catch::Matchers::WithinRel;
using Names = std::set<std::string>;

// Any two of its three spines carry a host's rate.
planning::Topology ThreeSpines() {
  return lab::SpineLeafTopology(
      {.spines = 3, .host_rate = Rate::Gbps(20), .spine_rate = Rate::Gbps(10)});
}

// It gives what a hop carries in a second.
double BytesAt(double gbps) {
  return gbps * 1e9 / Rate::OfPayload(1, absl::Seconds(1)).bits_per_second();
}

Names Blamed(const std::vector<HopTraffic>& hops) {
  const planning::Network network(ThreeSpines());
  Names names;
  for (const SlowLink& slow : FindSlowLinks(network, hops))
    names.insert(network.Describe(slow.link));
  return names;
}

TEST_CASE("A stall is blamed on the links that slow hops share, unless some link was full") {
  constexpr absl::Duration kAll = absl::Seconds(1);
  CHECK(Blamed({{"spine0", "leaf1", BytesAt(1), kAll}}) == Names{"the link spine0 -> leaf1"});
  CHECK(Blamed({{"spine0", "leaf1", BytesAt(9), kAll}}).empty());
  CHECK(Blamed({{"spine0", "leaf1", BytesAt(0.1), absl::Milliseconds(200)}}).empty());
  CHECK(Blamed({{"gpu0", "gpu2", BytesAt(10), kAll}, {"gpu4", "gpu2", BytesAt(10), kAll}}).empty());
  CHECK(Blamed({{"gpu0", "gpu2", BytesAt(1), kAll}, {"gpu3", "gpu2", BytesAt(1), kAll}}) ==
        Names{"the link leaf1 -> gpu2"});
  CHECK(Blamed({{"gpu0", "gpu1", BytesAt(1), kAll}}).size() == 2);
  CHECK(Blamed({{"gpu0", "gpu1", BytesAt(1), kAll}, {"ps0", "gpu1", BytesAt(1)}}) ==
        Names{"the link gpu0 -> leaf0"});
}

TEST_CASE("A hop that crosses a derated link, either way, blames no other") {
  for (const auto& [from, to] : {std::pair("leaf0", "gpu1"), std::pair("gpu1", "leaf0")}) {
    planning::Network network(ThreeSpines());
    network.Derate(*network.LinkResource(from, to), Rate::Gbps(2));
    const std::vector<HopTraffic> hops = {{"gpu0", "gpu1", BytesAt(1), absl::Seconds(1)}};
    const std::vector<SlowLink> slow = FindSlowLinks(network, hops);
    REQUIRE(slow.size() == 1);
    CHECK(network.Describe(slow.front().link) == "the link leaf0 -> gpu1");
  }
}

struct SteeringBench : NetworkBench {
  SteeringBench() : NetworkBench(ThreeSpines()) {
    AddAll("gpu[0-7],ps0");
    for (const std::string& relay : fabric.topology()->RelayNames()) {
      Add(relay);
      fabric.AddRelay(relay, std::nullopt);
    }
    REQUIRE(fabric
                .AddJob(kJob, {.worker_nodes = planning::ExpandHostlist("gpu[0-7]").value(),
                               .shard_nodes = {"ps0"}})
                .ok());
  }

  // For one second, the hop stalls and delivers `delivered_gbps`.
  void Stall(double receiver_busy = 0, double receiver_late = 0) {
    proto::Report::Outflow outflow;
    outflow.set_to(to);
    outflow.set_delivered_bytes(static_cast<uint64_t>(BytesAt(delivered_gbps)));
    outflow.set_stalled_seconds(1);
    steering.OnReport(*probers.At(from), {}, {outflow}, now);
    proto::Report load;
    load.set_busy_seconds(receiver_busy);
    load.set_late_seconds(receiver_late);
    steering.OnReport(*probers.At(to), load, {}, now);
    Run(absl::Seconds(1));
  }
  // In mid-round, both links from gpu0 to gpu1 are derated, and the bursts over them show nothing.
  void DerateTwoLinksUnchecked() {
    from = "gpu0";
    to = "gpu1";
    rate = [](const auto&, const auto&) { return Rate(); };
    REQUIRE(IsGranted());
    Stall();
    Stall();
    REQUIRE(steering.Notes().size() == 2);
  }
  void Run(absl::Duration time) {
    RunFor(time, [&] { steering.Poll(now); });
  }
  double Gbps() const {
    const planning::Network& network = *fabric.network();
    return network.capacities()[*network.LinkResource("spine0", "leaf1")] / Rate::Gbps(1);
  }
  bool NextRoundUsesLink() {
    REQUIRE(IsGranted());
    CHECK_THAT(*fabric.Granted(kJob) / Rate::Gbps(20), WithinRel(1, 0.01));
    fabric.Release(kJob, now);
    return !fabric.JobsOver(fabric.network()->PathBetween("spine0", "leaf1")).empty();
  }

  double delivered_gbps = 1;
  std::string from = "spine0";
  std::string to = "leaf1";
  Steering steering{{fabric, probers, members, true, [](std::string_view) {}}};
};

TEST_CASE("A slow link is derated, left, watched, and taken back") {
  SteeringBench bench;
  bench.rate = [](const auto&, const auto&) { return Rate::Gbps(1); };
  REQUIRE(bench.NextRoundUsesLink());
  REQUIRE(bench.IsGranted());
  bench.Stall();
  CHECK(bench.Gbps() == 10);
  CHECK(!bench.fabric.contested());
  bench.Stall();
  CHECK_THAT(bench.Gbps(), WithinRel(1, 0.01));
  CHECK(bench.fabric.contested());
  CHECK(bench.steering.Notes() ==
        std::vector<std::string>{"the link spine0 -> leaf1 is derated from 10 Gbit/s to 1 Gbit/s"});
  // The round that is under way keeps its grant, and no burst gets in its way.
  CHECK_THAT(*bench.fabric.Granted(kJob) / Rate::Gbps(20), WithinRel(1, 0.01));
  CHECK(bench.bursts == 0);
  CHECK(!bench.NextRoundUsesLink());

  bench.Run(absl::Minutes(5));
  CHECK(bench.bursts > 50);
  CHECK(bench.bursts < 100);
  CHECK(!bench.NextRoundUsesLink());

  bench.rate = [](const auto&, const auto&) { return Rate::Gbps(9.5); };
  bench.Run(absl::Seconds(5));
  CHECK(bench.steering.Notes().empty());
  CHECK(bench.NextRoundUsesLink());
}

TEST_CASE("Hops whose flows avoid a path narrow down the links that it may be") {
  SteeringBench bench;
  for (const char* from : {"gpu0", "gpu4"}) {
    proto::Report::Hop& hop = *bench.probers.At(from)->report.add_hops();
    hop.set_to("worker 2 on gpu2");
    hop.set_avoided_flows(1);
  }
  CHECK(bench.steering.Notes() ==
        std::vector<std::string>{"the flows of 2 hops avoid a slow link, which is one of spine0 -> "
                                 "leaf1, spine1 -> leaf1, spine2 -> leaf1"});
}

TEST_CASE("Of two links that one hop blames, the innocent one is cleared before the round ends") {
  SteeringBench bench;
  bench.from = "gpu0";
  bench.to = "gpu1";
  bench.rate = [](const auto&, const auto& host) { return Rate::Gbps(host == "gpu1" ? 1 : 12); };
  REQUIRE(bench.IsGranted());
  bench.Stall();
  bench.Stall();
  REQUIRE(bench.steering.Notes().size() == 1);
  CHECK(bench.steering.Notes().front().starts_with("the link leaf0 -> gpu1 is derated"));
}

TEST_CASE("Stalls lower a link to half of what it has proved, and no further") {
  SteeringBench bench;
  bench.rate = [](const auto&, const auto&) { return Rate::Gbps(1); };
  REQUIRE(bench.IsGranted());
  bench.Stall();
  bench.Stall();
  bench.delivered_gbps = 0.01;
  for (int second = 0; second < 8; ++second) bench.Stall();
  CHECK_THAT(bench.Gbps(), WithinRel(0.5, 0.01));
}

TEST_CASE("A hop that starves takes its link below a tenth only with a burst's proof") {
  SteeringBench bench;
  bench.rate = [](const auto&, const auto&) { return Rate::Gbps(0.1); };
  bench.delivered_gbps = 0.001;
  REQUIRE(bench.IsGranted());
  bench.Stall();
  bench.Stall();
  CHECK_THAT(bench.Gbps(), WithinRel(1, 0.01));

  bench.fabric.Release(kJob, bench.now);
  bench.Run(absl::Seconds(1));
  bench.delivered_gbps = 0.08;
  bench.Stall();
  bench.Stall();
  CHECK_THAT(bench.Gbps(), WithinRel(0.08, 0.01));
}

TEST_CASE("Bursts that show nothing leave a new rate to be checked in the next pause") {
  SteeringBench bench;
  bench.DerateTwoLinksUnchecked();

  bench.rate = [lost = true](const auto&, const auto&) mutable {
    return std::exchange(lost, false) ? Rate() : Rate::Gbps(20);
  };
  bench.fabric.Release(kJob, bench.now);
  bench.Run(absl::Milliseconds(900));
  CHECK(bench.steering.Notes().empty());
}

TEST_CASE("The bursts that clear the links between switches do not end at the slow host") {
  SteeringBench bench;
  for (const std::string& relay : bench.fabric.topology()->RelayNames()) bench.members.erase(relay);
  bench.from = "gpu0";
  bench.to = GENERATE("gpu2", "gpu3");
  bench.rate = [&](const auto&, const auto& host) { return Rate::Gbps(host == bench.to ? 1 : 20); };
  bench.Stall();
  bench.Stall();
  bench.Run(absl::Seconds(20));
  REQUIRE(bench.steering.Notes().size() == 1);
  CHECK(bench.steering.Notes().front().starts_with("the link leaf1 -> " + bench.to));
}

TEST_CASE("A slow link that nobody has blamed does not keep its neighbours derated") {
  SteeringBench bench;
  bench.members.erase("leaf0");
  bench.DerateTwoLinksUnchecked();
  bench.rate = [](const auto& from, const auto& to) {
    return Rate::Gbps(from == "ps0" || to == "ps0" ? 1 : 20);
  };
  bench.fabric.Release(kJob, bench.now);
  bench.Run(absl::Seconds(20));
  CHECK(bench.steering.Notes().empty());
}

TEST_CASE("A burst over two derated links checks neither") {
  SteeringBench bench;
  bench.members.erase("leaf0");
  bench.DerateTwoLinksUnchecked();
  bench.rate = [](const auto& from, const auto&) { return Rate::Gbps(from == "gpu0" ? 1 : 20); };
  bench.members.erase("ps0");
  bench.fabric.Release(kJob, bench.now);
  const int before = bench.bursts;
  bench.Run(absl::Milliseconds(900));
  CHECK(bench.bursts - before >= 4);
}

TEST_CASE("After a long round, one pause serves several derated links") {
  SteeringBench bench;
  bench.rate = [](const auto&, const auto&) { return Rate::Gbps(1); };
  for (const char* leaf : {"leaf1", "leaf2", "leaf3"}) {
    bench.to = leaf;
    bench.Stall();
    bench.Stall();
  }
  REQUIRE(bench.steering.Notes().size() == 3);
  bench.rate = [](const auto&, const auto&) { return Rate::Gbps(10); };
  bench.now += absl::Seconds(10);
  bench.Run(absl::Milliseconds(900));
  CHECK(bench.steering.Notes().empty());
}

TEST_CASE("A link whose probes cannot run is tried again") {
  SteeringBench bench;
  bench.rate = [](const auto&, const auto&) { return Rate(); };
  bench.Stall();
  bench.Stall();
  bench.Run(absl::Seconds(30));
  CHECK(bench.Gbps() < 2);
  bench.Run(absl::Seconds(40));
  CHECK(bench.Gbps() == 10);
}

TEST_CASE("A busy, late or silent receiver gets no link blamed") {
  SteeringBench bench;
  for (int second = 0; second < 5; ++second) bench.Stall(0.9, 0);
  for (int second = 0; second < 5; ++second) bench.Stall(0, 0.9);
  ++bench.probers.At("leaf1")->pings;
  for (int second = 0; second < 5; ++second) bench.Stall();
  CHECK(bench.Gbps() == 10);
  CHECK(bench.bursts == 0);
}

TEST_CASE(
    "A shard behind a derated link should have a smaller share, and no minimum stops its job") {
  NetworkBench bench(lab::SpineLeafTopology({.spare_hosts = 8,
                                             .spine_rate = Rate::Gbps(400),
                                             .spine_relays = false,
                                             .leaf_relays = false}));
  REQUIRE(bench.fabric
              .AddJob(kJob, {.worker_nodes = planning::ExpandHostlist("gpu[0-7]").value(),
                             .shard_nodes = planning::ExpandHostlist("ps[0-7]").value(),
                             .model_bytes = kGiB,
                             .min_rate = Rate::Gbps(90)})
              .ok());
  const planning::ResourceId link = *bench.fabric.network()->LinkResource("ps1", "leaf1");
  bench.fabric.Derate(link, Rate::Gbps(2));
  CHECK(bench.IsGranted());
  CHECK(bench.fabric.RoundWithPoorShares(kJob).has_value());
  bench.fabric.Derate(link, planning::kUnlimited);
  CHECK(bench.IsGranted());
  CHECK(!bench.fabric.RoundWithPoorShares(kJob).has_value());
}

}  // namespace
}  // namespace banyan::scheduler
