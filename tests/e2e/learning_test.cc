// Discovery, steering and rails, with real processes in a lab.
#include <deque>

#include "absl/strings/match.h"
#include "tests/e2e/labs.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

// It runs rounds for as long as it lives, with a worker on each of the hosts gpu0 to gpu3.
class LabJob {
 public:
  LabJob(const RunningLab& lab, const Arguments& shard_hosts, const std::string& op) : lab_(lab) {
    for (const std::string& host : shard_hosts) processes_.emplace_back(In(host, {"server"}));
    for (int rank = 0; rank < 4; ++rank) {
      processes_.emplace_back(
          In(absl::StrCat("gpu", rank),
             {"worker", "bench", "--json", "--op=" + op, "--size=4MiB", "--rounds=1000000",
              "--workers=4", absl::StrCat("--shards=", shard_hosts.size()),
              absl::StrCat("--rank=", rank)}));
    }
    REQUIRE(GoesOn());
  }

  Arguments In(const std::string& node, const Arguments& command) const {
    return lab_.Command("exec", Arguments{node, "--"} + Banyan(command));
  }
  bool GoesOn() const { return testing::GoesOn(processes_.back()); }
  nlohmann::json Status() const {
    return nlohmann::json::parse(Output(In("ps0", {"status", "--json"})));
  }
  bool Notes(std::string_view text) const {
    return absl::StrContains(Status()["network_notes"].dump(), text);
  }

 private:
  const RunningLab& lab_;
  std::deque<Process> processes_;
};

std::string SlowFabric(const std::string& relays, const Arguments& flags = {}) {
  const Arguments shape = {"topology", "spine-leaf", "--leaves=2", "--relays=" + relays,
                           "--host-rate=100Mbps"};
  return "--topology=" + WriteScratchFile("slow.yaml", Output(Banyan(shape + flags)));
}

TEST_CASE("With no file, the scheduler finds the racks, and prints a file that works") {
  const RunningLab lab(SlowFabric("none", {"--spine-rate=50Mbps"}), {"--hide-topology"});
  CheckRefused(lab.Command("exec", Arguments{"ps0", "--"} + Banyan({"topology", "discover"})), 1,
               "start a job");
  const LabJob job(lab, {"ps0"}, "allreduce");
  const std::string file = Output(job.In("ps0", {"topology", "discover"}));
  CHECK_THAT(file, ContainsSubstring("# measured: 2 racks, by hop counts"));
  const nlohmann::json checked = nlohmann::json::parse(
      Output(Banyan({"topology", "check", "--json", WriteScratchFile("learned.yaml", file)})));
  std::map<std::string, std::string> rack_of;
  for (const nlohmann::json& link : checked["links"])
    rack_of[link["between"][0]] = link["between"][1];
  CHECK(rack_of["gpu0"] == rack_of["gpu1"]);
  CHECK(rack_of["gpu0"] == rack_of["ps0"]);
  CHECK(rack_of["gpu2"] == rack_of["gpu3"]);
  CHECK(rack_of["gpu0"] != rack_of["gpu2"]);
  CHECK(job.GoesOn());
}

TEST_CASE("A bridged lab carries a job over its spanning tree, and shows no hops") {
  const RunningLab lab(SlowFabric("none"), {"--bridged", "--hide-topology"});
  const LabJob job(lab, {"ps0"}, "allreduce");
  CHECK(Eventually([&] { return job.Notes("'gpu[0-3],ps0'"); }));
  CHECK(!job.Notes("by hop counts"));
  const Copies copies(Output(lab.Command("counters", {"--json"})));
  CHECK(copies("spine0", "leaf1") > 1);
  CHECK(copies("spine1", "leaf1") == 0);
  CheckRefused(lab.Command("link", {"leaf1", "spine1", "--up"}), 2, "spanning tree");
}

TEST_CASE("A job leaves a link that has slowed, and comes back when it recovers") {
  const RunningLab lab(SlowFabric("all", {"--spines=3", "--spine-rate=50Mbps"}));
  const LabJob job(lab, {"ps0"}, "allreduce");
  const auto uses_link = [&] {
    return absl::StrContains(job.Status()["jobs"][0]["trees"].dump(), "spine0");
  };
  REQUIRE(uses_link());
  Output(lab.Command("link", {"leaf1", "spine0", "--rate=5Mbps"}));
  CHECK(Eventually([&] { return !uses_link(); }));
  CHECK_THAT(Output(job.In("ps0", {"status"})),
             ContainsSubstring("the link spine0 -> leaf1 is derated from 50 Mbit/s") ||
                 ContainsSubstring("the link leaf1 -> spine0 is derated from 50 Mbit/s"));
  Output(lab.Command("link", {"leaf1", "spine0", "--rate=50Mbps"}));
  CHECK(Eventually(uses_link));
  CHECK(job.GoesOn());
}

TEST_CASE("A shard behind a slow link gives up most of its share, and every result stays right") {
  const RunningLab lab(SlowFabric("none", {"--spare-hosts=4", "--spine-rate=200Mbps"}));
  const LabJob job(lab, {"ps0", "ps1", "ps2", "ps3"}, "step");
  Output(lab.Command("link", {"ps1", "leaf1", "--rate=8Mbps"}));
  nlohmann::json status;
  std::array<double, 4> rates{};
  const bool shifted = Eventually([&] {
    status = job.Status();
    rates = {};
    for (const nlohmann::json& tree : status["jobs"][0]["trees"])
      rates.at(tree["shard"]) += tree["rate_bps"].get<double>();
    return rates[1] < rates[0] / 2;
  });
  CAPTURE(rates, status["network_notes"].dump());
  CHECK(shifted);
  CHECK(job.GoesOn());
}

TEST_CASE("Every card of a host carries its part") {
  const std::string rails = "--topology=" + WriteScratchFile("rails.yaml", R"(
switches: ["rail[0-2]"]
hosts: ["gpu[0-3]", ps0]
links: [{between: ["gpu[0-3],ps0", "rail[0-2]"], rate: 50Mbps}])");
  const RunningLab lab(rails);
  const LabJob job(lab, {"ps0"}, "pull");
  const Copies copies(Output(lab.Command("counters", {"--json"})));
  for (const std::string rail : {"rail0", "rail1", "rail2"}) CHECK(copies(rail, "gpu3") > 0.5);
  CHECK(job.Status()["jobs"][0]["workers"][3]["cards"][2]["leads_to"] == "rail2");

  // A card that has died costs a regrouping, and the others go on.
  Output(lab.Command("link", {"gpu3", "rail1", "--down"}));
  CHECK(job.GoesOn());
}

TEST_CASE("A lab sends other people's traffic") {
  const RunningLab lab(SlowFabric("none"));
  Output(lab.Command("traffic", {"leaf0", "gpu2", "--rate=40Mbps", "--seconds=1"}));
  const Copies copies(Output(lab.Command("counters", {"--json"})));
  CHECK(copies("leaf1", "gpu2") > 0.1);
  CHECK(copies("leaf1", "gpu2") < 1.25);
  CHECK(copies("gpu2", "leaf1") == 0);
  CheckRefused(lab.Command("traffic", {"leaf0", "gpu2", "--rate=40"}), 2, "--rate");
}

}  // namespace
}  // namespace banyan::testing
