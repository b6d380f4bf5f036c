// Jobs whose switches replicate datagrams, in the simulator.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/sim/scenario.h"

namespace banyan::sim {
namespace {

// Eight workers step through one tree, on links of 200 Mbit/s.
class MulticastJob {
 public:
  explicit MulticastJob(size_t ports = 16) : scenario(1, SpineLeaf("200Mbps", "200Mbps")) {
    scenario.AddRelays({"spine0", "leaf0", "leaf1", "leaf2", "leaf3"}, ports);
  }

  void Run() { Finish(scenario.Start(script)); }
  void Finish(ScriptedJob& job) {
    scenario.Finish(job);
    status = scenario.cluster.Status();
    scenario.CheckNothingIsHeld();
  }

  DatagramFabric& fabric() { return scenario.cluster.datagrams; }
  uint64_t regroupings() const { return status.ended_jobs(0).regroupings(); }
  const proto::Report::Datagrams& At(const std::string& node) const {
    for (const auto* members : {&status.relays(), &status.ended_jobs(0).members()}) {
      const auto found = std::ranges::find(*members, node, &proto::Status::Member::node);
      if (found != members->end()) return found->report().datagrams();
    }
    throw std::out_of_range(node);
  }
  double sent() const { return static_cast<double>(At("ps0").sent_bytes()); }

  Script script{.worker_nodes = Names("w", 8),
                .shard_nodes = {"ps0"},
                .rounds = 4,
                .tensors = 4,
                .largest_tensor = 200'000,
                .half_precision = false,
                .steps_only = true};
  Scenario scenario;
  proto::Status status;
};

TEST_CASE("A multicast crosses each link once, and no relay receives it") {
  MulticastJob job;
  job.Run();
  REQUIRE(job.sent() > kMiB);
  for (const std::string& node : Names("w", 8)) {
    CHECK(job.At(node).received_bytes() == job.sent());
    CHECK(job.fabric().carried_bytes[node] < 1.04 * job.sent());
  }
  for (const proto::Status::Member& relay : job.status.relays())
    CHECK_FALSE(relay.report().has_datagrams());
  CHECK(job.At("ps0").unicast_repair_bytes() + job.At("ps0").multicast_repair_bytes() == 0);
}

TEST_CASE("A repair goes only toward those that lack it, and once for all of them") {
  const std::string node = GENERATE("w7", "spine0");
  MulticastJob job;
  job.fabric().lossy[node] = 0.01;
  job.Run();
  const auto lost = static_cast<double>(job.fabric().dropped_bytes[node]);
  const proto::Report::Datagrams& shard = job.At("ps0");
  const auto [used, unused] =
      node == "w7" ? std::pair(shard.unicast_repair_bytes(), shard.multicast_repair_bytes())
                   : std::pair(shard.multicast_repair_bytes(), shard.unicast_repair_bytes());
  CHECK(used > 0.9 * lost);
  // Reports of one gap may fall in two merges. Unmerged, the six below the spine would cost six.
  CHECK(used + unused < (node == "w7" ? 1.0 : 1.25) * lost);
  // Nobody gets a byte twice. A repair's route is shorter than the whole tree's.
  CHECK(job.fabric().carried_bytes["w7"] - job.fabric().dropped_bytes["w7"] <=
        job.fabric().carried_bytes["w0"]);
  CHECK(job.fabric().carried_bytes["w0"] == job.fabric().carried_bytes["w1"]);
  CHECK(job.fabric().carried_bytes["w0"] < job.fabric().carried_bytes[node]);
  CHECK(shard.slowdowns() == 0);
}

TEST_CASE("A multicast slows down to a link that has less than its grant") {
  MulticastJob job;
  job.script.rounds = 16;
  job.fabric().narrow["w3"] = Rate::Mbps(50);
  job.Run();
  CHECK(job.At("ps0").slowdowns() >= 4);
  // At the grant, three quarters would be lost.
  CHECK(job.fabric().dropped_bytes["w3"] < 0.25 * job.fabric().carried_bytes["w3"]);
  CHECK(job.regroupings() == 0);
}

TEST_CASE("Damaged frames are rejected and sent again") {
  MulticastJob job;
  Set(job.script.options, "chunk-size", 4096);
  job.fabric().weather.damage = 0.001;
  job.Run();
  CHECK(job.At("w7").rejected() > 0);
  CHECK(job.At("w7").received_bytes() == job.sent());
}

TEST_CASE("Those that get no datagrams move to streams, and the rest keep theirs") {
  const std::string node = GENERATE("w7", "leaf3");
  CAPTURE(node);
  MulticastJob job;
  job.fabric().firewalled.insert(node);
  job.Run();
  CHECK(job.At("w7").received_bytes() == 0);
  CHECK(job.At("w4").received_bytes() > kMiB);
  CHECK(job.regroupings() <= 3);
}

TEST_CASE("A receiver that pauses costs the others none of their datagrams") {
  MulticastJob job;
  // The sender then stops within a frame.
  Set(job.script.options, "chunk-size", 128 * kKiB);
  job.fabric().socket_room = 20'000;
  ScriptedJob& running = job.scenario.Start(job.script);
  Timeline& timeline = job.scenario.cluster.timeline;
  const uint64_t after = GENERATE(1, 200'000, 400'000);
  timeline.RunUntil([&] { return job.fabric().carried_bytes["w7"] >= after; }, absl::Seconds(5));
  running.worker(7).Freeze();
  timeline.RunFor(absl::Milliseconds(1500));
  running.worker(7).Thaw();
  job.Finish(running);
  CHECK(job.regroupings() == 0);
  CHECK(job.At("w0").received_bytes() == job.sent());
}

TEST_CASE("After its term, the next plan gives a node datagrams again") {
  const bool served = GENERATE(false, true);
  MulticastJob job;
  job.script.compute = absl::Seconds(15);
  job.fabric().firewalled.insert("w7");
  ScriptedJob& running = job.scenario.Start(job.script);
  Timeline& timeline = job.scenario.cluster.timeline;
  timeline.RunFor(absl::Seconds(5));
  job.fabric().firewalled.clear();
  if (served) timeline.RunFor(absl::Seconds(35));
  job.scenario.relays.at("leaf1")->Kill();
  timeline.RunUntil([&] { return running.ended(); }, absl::Seconds(100));
  job.Finish(running);
  CHECK((job.At("w7").received_bytes() > 0) == served);
}

TEST_CASE("A job runs where no datagram gets past the first link") {
  MulticastJob job;
  job.fabric().firewalled.insert("leaf0");
  job.Run();
  CHECK(job.regroupings() <= 3);
}

TEST_CASE("A tree that is too large for one header is split at a switch") {
  MulticastJob job(250);
  job.Run();
  // The shard's header holds leaf0, spine0 and one more leaf. The other two share the spine's.
  CHECK(job.At("spine0").received_bytes() == job.sent());
  CHECK(job.At("spine0").sent_bytes() == job.sent());
  CHECK(job.fabric().carried_bytes["leaf0"] < 1.1 * job.sent());
  for (const std::string& node : Names("w", 8)) CHECK(job.At(node).received_bytes() == job.sent());
  for (const std::string& node : Names("leaf", 4)) CHECK(job.At(node).received_bytes() == 0);
}

TEST_CASE("A job that asks for TCP gets no datagrams") {
  MulticastJob job;
  Set(job.script.options, "transport", "tcp");
  job.Run();
  CHECK(job.fabric().carried_bytes.empty());
}

}  // namespace
}  // namespace banyan::sim
