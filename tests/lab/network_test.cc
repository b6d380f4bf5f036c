// The parts of a lab that need no namespaces.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>

#include "lab/network/forwarding.h"
#include "lab/network/lab.h"
#include "lab/network/names.h"
#include "lab/network/wiring.h"
#include "planning/topology/topology_file.h"

namespace banyan::lab {
namespace {

using Catch::Matchers::EndsWith;
using Names = std::set<std::string>;

planning::Topology Parse(std::string_view text) {
  absl::StatusOr<planning::Topology> topology = planning::ParseTopology(text, "test");
  INFO(topology.status());
  REQUIRE(topology.ok());
  return *std::move(topology);
}

Names NextHops(const planning::Topology& topology, std::string_view from, std::string_view to) {
  const planning::NodeId node = *topology.FindNode(from);
  const std::vector<ForwardingTable> tables = ForwardingTables(topology);
  Names names;
  for (const planning::LinkId link : tables[node][*topology.FindNode(to)]) {
    names.insert(topology.name(OtherEnd(topology.links()[link], node)));
  }
  return names;
}

constexpr std::string_view kTwoRacks = R"(
switches: ["spine[0-1]", "leaf[0-1]"]
hosts: [a, b, both]
links:
  - {between: ["leaf[0-1]", "spine[0-1]"], rate: 1G}
  - {between: ["a,both", leaf0], rate: 1G}
  - {between: ["b,both", leaf1], rate: 1G}
)";

TEST_CASE("Routes take every shortest path, and none passes through a host") {
  const planning::Topology topology = Parse(kTwoRacks);
  CHECK(NextHops(topology, "a", "b") == Names{"leaf0"});
  CHECK(NextHops(topology, "leaf0", "b") == Names{"spine0", "spine1"});
  CHECK(NextHops(topology, "leaf0", "both") == Names{"both"});
  CHECK(NextHops(topology, "spine0", "spine1") == Names{"leaf0", "leaf1"});
  CHECK(NextHops(topology, "both", "b") == Names{"leaf1"});
  CHECK(NextHops(topology, "both", "spine0") == Names{"leaf0", "leaf1"});
  CHECK(NextHops(topology, "a", "a").empty());
}

TEST_CASE("Routes avoid links that are down or drained") {
  planning::Topology topology = Parse(kTwoRacks);
  const auto set = [&](std::string_view a, std::string_view b, planning::LinkState state) {
    topology.SetLinkState(*topology.FindLink(*topology.FindNode(a), *topology.FindNode(b)), state);
  };
  set("leaf1", "spine0", planning::LinkState::kDrained);
  CHECK(NextHops(topology, "leaf0", "b") == Names{"spine1"});
  CHECK(NextHops(topology, "spine0", "b") == Names{"leaf0"});
  set("leaf1", "spine1", planning::LinkState::kDown);
  CHECK(NextHops(topology, "a", "b").empty());
  CHECK(NextHops(topology, "both", "b") == Names{"leaf1"});
}

TEST_CASE("Very many equal paths are shared out among the destinations") {
  const planning::Topology topology = Parse(R"(
switches: ["spine[0-99]", "leaf[0-2]"]
hosts: [a]
links: [{between: ["leaf[0-2]", "spine[0-99]"], rate: 1G}])");
  Names used = NextHops(topology, "leaf0", "leaf1");
  CHECK(used.size() == kMaxNextHops);
  used.merge(NextHops(topology, "leaf0", "leaf2"));
  CHECK(used.size() == 100);
}

TEST_CASE("Nodes have distinct addresses and host names, whatever they are called") {
  const planning::Topology odd = Parse(R"(hosts: [gpu0, GPU0, "a/b", lab-node-1, localhost, "17"]
links: [{between: [gpu0, GPU0], rate: 1G}])");
  Names names;
  for (planning::NodeId node = 0; node < odd.nodes().size(); ++node)
    names.insert(LabHostName(odd, node));
  CHECK(names ==
        Names{"gpu0", "lab-node-1", "lab-node-2", "lab-node-3", "lab-node-4", "lab-node-5"});

  Names addresses = {std::string(kHubAddress)};
  for (planning::NodeId node = 0; node < kMaxLabNodes; ++node) {
    addresses.insert({DataAddress(node), ControlAddress(node)});
  }
  CHECK(addresses.size() == 2 * kMaxLabNodes + 1);
}

TEST_CASE("A link's burst and queue grow with its rate, within what tc can count") {
  CHECK_THAT(ShapeScript(0, Rate::Mbps(200)),
             EndsWith("rate 200000000bit burst 131072 limit 1048576\n"));
  CHECK_THAT(ShapeScript(0, Rate::Gbps(100)), EndsWith("burst 12500000 limit 100000000\n"));
  CHECK_THAT(ShapeScript(0, Rate::Gbps(1e6)), EndsWith("limit 1000000000\n"));
}

}  // namespace
}  // namespace banyan::lab
