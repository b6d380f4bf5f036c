// Routes, spanning trees and cuts.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "planning/planner/arborescence.h"
#include "planning/planner/cut_bound.h"
#include "planning/planner/routes.h"
#include "planning/topology/topology_file.h"
#include "tests/planning/planner/graphs.h"

namespace banyan::planning {
namespace {

// From s, two of the three shortest paths to t start alike. The host m would be a short cut.
constexpr std::string_view kLopsided = R"(
switches: [s, a, b, x, y, t]
hosts: [src, m, dst]
links:
  - {between: [s, "src,a,b,m"], rate: 100G}
  - {between: [a, "x,y"], rate: 10G}
  - {between: [b, y], rate: 5G}
  - {between: [t, "x,y,dst,m"], rate: 100G}
)";

std::map<std::string, double> Loads(const Network& network, const char* from, const char* to) {
  const Topology& topology = network.topology();
  std::vector<Use> uses;
  network.routes().Append(*topology.Resolve(from), *topology.Resolve(to), 1, uses);
  std::map<std::string, double> loads;
  for (const auto [link, copies] : uses) {
    loads[topology.name(network.From(link)) + topology.name(network.To(link))] += copies;
  }
  return loads;
}

TEST_CASE("A route splits evenly at each branch, and passes only switches") {
  const Network network(ParseTopology(kLopsided, "t").value());
  using Expected = std::map<std::string, double>;
  CHECK(Loads(network, "src", "dst") == Expected{{"srcs", 1},
                                                 {"sa", 0.5},
                                                 {"sb", 0.5},
                                                 {"ax", 0.25},
                                                 {"ay", 0.25},
                                                 {"by", 0.5},
                                                 {"xt", 0.25},
                                                 {"yt", 0.75},
                                                 {"tdst", 1}});
  CHECK(Loads(network, "t", "s").at("as") == 0.75);
  CHECK(Loads(network, "m", "dst") == Expected{{"mt", 1}, {"tdst", 1}});
}

TEST_CASE("The thinnest cut counts a host only if it can forward") {
  const Network network(ParseTopology(kLopsided, "t").value());
  const auto cut_to = [&](const char* receivers) {
    return ThinnestCut(network, DemandBetween(network.topology(), "src", receivers),
                       network.capacities());
  };
  CHECK(cut_to("dst").rate == Rate::Gbps(25));
  CHECK(cut_to("dst").links.size() == 3);
  CHECK(cut_to("dst,m").rate == Rate::Gbps(100));
}

// The cost of the edges, by vertex, if they lead every vertex back to 0.
double CostIfTree(const std::vector<Arborescence::Edge>& edges, std::span<const int> entering) {
  double cost = 0;
  for (uint32_t vertex = 1; vertex < entering.size(); ++vertex) {
    uint32_t at = vertex;
    for (size_t step = 0; at != 0 && step < entering.size(); ++step) at = edges[entering[at]].from;
    if (at != 0 || edges[entering[vertex]].to != vertex) return std::numeric_limits<double>::max();
    cost += edges[entering[vertex]].cost;
  }
  return cost;
}

TEST_CASE("The cheapest arborescence equals the best of all choices") {
  constexpr int kVertices = 6;
  constexpr int kEdgesIn = 4;
  std::mt19937 random(1);
  Arborescence arborescence;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Arborescence::Edge> edges;
    for (uint32_t to = 1; to < kVertices; ++to) {
      // The dear first edges keep every vertex within reach, and the cheap ones make cycles.
      edges.push_back(
          {static_cast<uint32_t>(random() % to), to, static_cast<double>(random() % 40)});
      for (int i = 1; i < kEdgesIn; ++i) {
        edges.push_back({static_cast<uint32_t>(1 + random() % (kVertices - 1)), to,
                         static_cast<double>(random() % 10)});
      }
    }
    double best = std::numeric_limits<double>::max();
    for (int choice = 0; choice < 1 << (2 * (kVertices - 1)); ++choice) {
      std::vector<int> entering(kVertices);
      for (int v = 1; v < kVertices; ++v)
        entering[v] = (v - 1) * kEdgesIn + (choice >> (2 * (v - 1))) % kEdgesIn;
      best = std::min(best, CostIfTree(edges, entering));
    }
    REQUIRE(CostIfTree(edges, arborescence.Solve(kVertices, edges)) == best);
  }
}

}  // namespace
}  // namespace banyan::planning
