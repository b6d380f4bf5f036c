// Discovery on simulated fabrics, and the topologies that it gives.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "absl/strings/str_join.h"
#include "lab/planning/probed_fabric.h"
#include "planning/discovery/clustering.h"
#include "planning/discovery/network_map.h"
#include "planning/topology/file_lines.h"
#include "planning/topology/hostlist.h"
#include "planning/topology/topology_file.h"

namespace banyan::planning {
namespace {

using Catch::Matchers::ContainsSubstring;
using Evidence = FabricShape::Evidence;
using lab::ProbedFabric;
using lab::ProbedResult;
using lab::SimulateDiscovery;

TEST_CASE("Hop counts find racks, pods, paths and rates, however the hosts are named") {
  const ProbedFabric fabric{.pods = GENERATE(1U, 3U),
                            .racks_in_pod = 4,
                            .hosts_in_rack = 6,
                            .spines_in_pod = 3,
                            .names_by_rack = GENERATE(true, false)};
  for (uint64_t seed = 0; seed < 5; ++seed) {
    CAPTURE(seed);
    const ProbedResult result = SimulateDiscovery(fabric, seed);
    const auto& [shape, rates, exact] = result.findings.value();
    CHECK(result.racks_exact);
    CHECK(exact);
    CHECK(shape.evidence == Evidence::kHopCounts);
    CHECK(shape.paths == 3);
    CHECK(rates.pods.size() == fabric.pods);
    CHECK(rates.hosts.front().rate == Rate::Gbps(25));
    CHECK(rates.racks.front().rate == Rate::Gbps(75));
    CHECK(result.planned_part > 0.95);
  }
}

TEST_CASE("Contention finds the racks that hop counts cannot") {
  const bool bridged = GENERATE(true, false);
  int exact = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const ProbedResult result = SimulateDiscovery(
        {.bridged = bridged, .names_by_rack = false, .traces_blocked = !bridged}, seed);
    exact += result.racks_exact && result.findings->shape.evidence == Evidence::kContention &&
             result.planned_part > 0.95;
  }
  CHECK(exact >= 38);
}

TEST_CASE("Racks that contention gets wrong give no worse a plan than no probes do") {
  int wrong = 0;
  for (uint64_t seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    const ProbedResult result = SimulateDiscovery({.racks_in_pod = 24,
                                                   .hosts_in_rack = 16,
                                                   .rack_oversubscription = 4,
                                                   .bridged = true,
                                                   .names_by_rack = seed < 6},
                                                  seed);
    wrong += result.racks_exact ? 0 : 1;
    CHECK(result.planned_part > 0.95 * result.blind_part);
  }
  CHECK(wrong > 0);
}

TEST_CASE("A host that is alone in its rack is not taken for one behind a thin uplink") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    const ProbedResult result = SimulateDiscovery(
        {.hosts_in_rack = 8, .rack_oversubscription = 4, .stray_hosts = 2, .hiccups = 0}, seed);
    CHECK(result.racks_exact);
    CHECK(result.planned_part > 0.95);
  }
}

TEST_CASE("Probes grow about linearly with the hosts, and their time does not grow") {
  const ProbedResult few = SimulateDiscovery({.racks_in_pod = 4, .hosts_in_rack = 16}, 1);
  const ProbedResult many = SimulateDiscovery({.racks_in_pod = 32, .hosts_in_rack = 16}, 1);
  CHECK(many.racks_exact);
  CHECK(many.traces <= 10 * few.traces);
  CHECK(many.bursts == 8 * few.bursts);
  CHECK(many.time < 1.2 * few.time);
}

TEST_CASE("A bridged fabric whose uplinks slow nobody is one switch") {
  const ProbedResult result =
      SimulateDiscovery({.rack_oversubscription = 1, .bridged = true, .hiccups = 0}, 1);
  CHECK(result.findings.value().shape.evidence == Evidence::kNone);
  CHECK(result.planned_part > 0.95);
}

TEST_CASE("Blocked bursts give an error, and busy processors give no rates to pace by") {
  const bool bridged = GENERATE(true, false);
  CHECK_THAT(SimulateDiscovery({.bridged = bridged, .bursts_blocked = true}, 1)
                 .findings.status()
                 .ToString(),
             ContainsSubstring("firewall"));
  const ProbedResult busy = SimulateDiscovery({.bridged = bridged, .processors_busy = true}, 1);
  CHECK(!busy.findings.value().exact);
  CHECK(busy.racks_exact == !bridged);
}

TEST_CASE("One wrong vote does not join two groups") {
  const std::vector<Vote> votes = {{1, 2, true}, {0, 1, true},  {2, 3, true}, {0, 1, true},
                                   {2, 3, true}, {0, 2, false}, {1, 3, false}};
  CHECK(Clustering(4, votes).group_of() == std::vector<uint32_t>{0, 0, 1, 1});
}

// Four hosts in two racks.
NetworkMap::Region TwoRacks(std::string_view hosts, Rate uplink = Rate::Gbps(10)) {
  const FoundRate host{Rate::Gbps(10), true, Rate::Gbps(10)};
  return {ExpandHostlist(hosts).value(),
          Findings{{Evidence::kHopCounts, {0, 0, 1, 1}, {0, 0}, 2},
                   {{host, host, host, host}, {{uplink, true}, {uplink, true}}, {{uplink * 2}}},
                   true}};
}

TEST_CASE("What is learned prints as a file that reads back, even beside hosts named as switches") {
  NetworkMap map;
  map.Add(TwoRacks("a,b,rack0,core"));
  CHECK(TopologyText(map.ToTopology().topology) == R"(switches: ["rack0_,rack1,spine[0-1]"]
hosts: ["a,b,rack0,core"]
relays: []
links:
  - {between: ["a,b", "rack0_"], rate: 10Gbps}
  - {between: ["core,rack0", "rack1"], rate: 10Gbps}
  - {between: ["rack1,rack0_", "spine[0-1]"], rate: 5Gbps}
)");
  CHECK_THAT(absl::StrJoin(map.Notes(), "\n"),
             ContainsSubstring("measured: 2 racks, by hop counts, with 2 paths"));
  map.Add(TwoRacks("n[0-3]"));
  const std::string text = TopologyText(map.ToTopology().topology);
  CHECK(TopologyText(ParseTopology(text, "learned").value()) == text);
  CHECK_THAT(absl::StrJoin(map.Notes(), "\n"), ContainsSubstring("inferred: hosts that were not"));
  CHECK(map.RegionOf(std::vector<std::string>{"a", "b"}) != nullptr);
  CHECK(map.RegionOf(std::vector<std::string>{"a", "n0"}) == nullptr);
}

TEST_CASE("A printed topology keeps relays, states and bookable parts") {
  const std::string text = TopologyText(ParseTopology(R"(
switches: [s, t]
hosts: [b, a]
relays: [s, {nodes: t, throughput: 2G}]
links: [{between: ["a,b", s], rate: 1G, bookable: 80%}, {between: [s, t], rate: 50M, state: down}])",
                                                      "given")
                                            .value());
  const Topology again = ParseTopology(text, "printed").value();
  CHECK(again.HostNames() == std::vector<std::string>{"b", "a"});
  CHECK(again.RelayNames() == std::vector<std::string>{"s", "t"});
  CHECK(again.nodes()[1].relay_cap == Rate::Gbps(2));
  CHECK(again.links().front().bookable == Rate::Mbps(800));
  CHECK(again.links().back().state == LinkState::kDown);
}

TEST_CASE("A later measurement counts only if it shows more room") {
  NetworkMap map;
  map.Add(TwoRacks("n[0-3]"));
  CHECK(map.IsImprovedBy(TwoRacks("n[0-3]", Rate::Gbps(15))));
  CHECK(!map.IsImprovedBy(TwoRacks("n[0-3]", Rate::Gbps(10.5))));
  CHECK(!map.IsImprovedBy(TwoRacks("n[0-3]", Rate::Gbps(5))));
  NetworkMap::Region busy = TwoRacks("n[0-3]", Rate::Gbps(200));
  busy.findings->exact = false;
  for (FoundRate& host : busy.findings->rates.hosts) host = {Rate::Gbps(100), false, Rate::Gbps(8)};
  CHECK(!map.IsImprovedBy(busy));
  busy.findings->rates.hosts.front().seen = Rate::Gbps(30);
  CHECK(map.IsImprovedBy(busy));
}

TEST_CASE("A file that has a host in the wrong rack is named") {
  const auto against = [](std::string_view first, std::string_view second) {
    const std::string file = absl::StrCat(
        R"({switches: [x, y], hosts: ["n[0-3]"], links: [{between: [x, y], rate: 1G}, {between: [")",
        first, R"(", x], rate: 1G}, {between: [")", second, R"(", y], rate: 1G}]})");
    return Disagreements(ParseTopology(file, "file").value(), TwoRacks("n[0-3]"));
  };
  CHECK(against("n[0-1]", "n[2-3]").empty());
  CHECK(
      against("n[0-2]", "n3") ==
      std::vector<std::string>{"the topology file has 'n2' and 'n[0-1]' on 'x', but hop counts put "
                               "them into different racks"});
}

}  // namespace
}  // namespace banyan::planning
