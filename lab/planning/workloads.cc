#include "lab/planning/workloads.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "planning/topology/topology_file.h"
#include "scheduler/fabric/offline.h"

namespace banyan::lab {
namespace {

constexpr int kRequests = 32;

planning::Demand RandomRequest(std::vector<planning::NodeId> hosts, std::mt19937_64& random) {
  const size_t receivers = 4 + random() % 13;
  planning::Demand demand{.seed = random(),
                          .rate = Rate::Gbps(2 * static_cast<double>(1 + random() % 4))};
  for (size_t i = 0; i <= receivers; ++i) {
    std::swap(hosts[i], hosts[i + random() % (hosts.size() - i)]);
    if (i > 0) demand.receivers.push_back({hosts[i]});
  }
  demand.sources = {hosts[0]};
  return demand;
}

Balance Measure(const planning::Network& network, const std::vector<Rate>& booked) {
  const planning::Topology& topology = network.topology();
  Balance balance;
  double count = 0;
  double sum = 0;
  double squares = 0;
  for (planning::ResourceId link = 0; network.IsLink(link); ++link) {
    if (!topology.IsSwitch(network.From(link)) || !topology.IsSwitch(network.To(link))) continue;
    balance.hottest = std::max(balance.hottest, booked[link]);
    if (!topology.name(network.From(link)).starts_with("spine")) continue;
    ++count;
    sum += booked[link].bits_per_second();
    squares += std::pow(booked[link].bits_per_second(), 2);
  }
  balance.deviation = Rate::BitsPerSecond(std::sqrt(squares / count - std::pow(sum / count, 2)));
  return balance;
}

}  // namespace

planning::Topology SpineLeafTopology(const planning::SpineLeaf& shape) {
  return planning::ParseTopology(planning::SpineLeafFile(shape).value(), "spine-leaf").value();
}

Balance MeasureBalance(Routing routing, int seeds) {
  planning::Network network(
      SpineLeafTopology({.spines = 8, .leaves = 8, .hosts_per_leaf = 8, .spare_hosts = 0}));
  network.AddExpectedRelays();
  std::vector<planning::NodeId> hosts;
  for (planning::NodeId node = 0; node < network.topology().nodes().size(); ++node) {
    if (!network.topology().IsSwitch(node)) hosts.push_back(node);
  }
  Balance mean;
  double granted = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    std::mt19937_64 random(seed);
    scheduler::OfflinePlanner planner(network);
    for (int request = 0; request < kRequests; ++request) {
      planning::Demand demand = RandomRequest(hosts, random);
      demand.routing = routing;
      const absl::StatusOr<planning::Plan> plan = planner.Reserve(demand);
      ++(plan.ok() ? granted : mean.refused);
      if (plan.ok()) mean.trees += static_cast<double>(plan->trees.size());
    }
    const Balance balance = Measure(network, planner.ledger().booked());
    mean.deviation += balance.deviation / seeds;
    mean.hottest += balance.hottest / seeds;
  }
  mean.refused /= seeds;
  mean.trees /= granted;
  return mean;
}

}  // namespace banyan::lab
