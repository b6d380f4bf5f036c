#include "lab/planning/probed_fabric.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "net/probe/limits.h"
#include "planning/discovery/discovery.h"
#include "planning/discovery/network_map.h"
#include "planning/planner/cut_bound.h"
#include "planning/planner/planner.h"
#include "planning/planner/routes.h"

namespace banyan::lab {
namespace {

using planning::NodeId;

// These are what a step takes beside its bursts' own time, as measured in the lab.
constexpr absl::Duration kTraceStep = absl::Milliseconds(20);
constexpr absl::Duration kBurstStep = absl::Milliseconds(30);

// The hosts are its first nodes, as they are of every topology here.
planning::Topology HostsOnly(uint32_t hosts) {
  planning::Topology topology;
  for (uint32_t host = 0; host < hosts; ++host)
    CHECK_OK(topology.AddNode(absl::StrCat("h", host), planning::NodeKind::kHost));
  return topology;
}

planning::Topology TrueTopology(const ProbedFabric& fabric, const std::vector<uint32_t>& rack_of) {
  planning::Topology topology = HostsOnly(fabric.hosts());
  const auto add = [&] {
    return topology.AddNode(absl::StrCat("s", topology.nodes().size()), planning::NodeKind::kSwitch)
        .value();
  };
  const auto join = [&](NodeId a, NodeId b, Rate rate) {
    CHECK_OK(topology.AddLink({a, b, rate, rate}));
  };
  const Rate rack_uplink = fabric.host_rate * fabric.hosts_in_rack / fabric.rack_oversubscription;
  const Rate pod_uplink = rack_uplink * fabric.racks_in_pod / fabric.pod_oversubscription;
  const NodeId core = add();
  std::vector<NodeId> leaves;
  for (uint32_t pod = 0; pod < fabric.pods; ++pod) {
    std::vector<NodeId> spines(fabric.spines_in_pod);
    for (NodeId& spine : spines) join(spine = add(), core, pod_uplink / fabric.spines_in_pod);
    const uint32_t strays = pod + 1 == fabric.pods ? fabric.stray_hosts : 0;
    for (uint32_t rack = 0; rack < fabric.racks_in_pod + strays; ++rack) {
      const NodeId leaf = leaves.emplace_back(add());
      for (const NodeId spine : spines) join(leaf, spine, rack_uplink / fabric.spines_in_pod);
    }
  }
  for (uint32_t host = 0; host < rack_of.size(); ++host)
    join(host, leaves[rack_of[host]], fabric.host_rate);
  return topology;
}

// All rates rise together, and each stops once a link on its way is full.
std::vector<Rate> FairRates(const planning::Network& network,
                            const std::vector<planning::Probe>& probes) {
  std::vector<std::vector<planning::Use>> paths(probes.size());
  for (size_t index = 0; index < probes.size(); ++index)
    network.routes().Append(probes[index].from, probes[index].to, 1, paths[index]);
  std::vector<Rate> left = network.capacities();
  std::vector<Rate> rates(probes.size());
  std::vector<size_t> rising(probes.size());
  std::iota(rising.begin(), rising.end(), 0);
  while (!rising.empty()) {
    std::vector<double> copies(left.size());
    for (const size_t index : rising) {
      for (const planning::Use& use : paths[index]) copies[use.resource] += use.copies;
    }
    const Rate rise = planning::HeadroomFor(planning::Sparse(copies), left).rate;
    for (size_t link = 0; link < left.size(); ++link) left[link] -= rise * copies[link];
    std::erase_if(rising, [&](size_t index) {
      rates[index] += rise;
      return std::ranges::any_of(paths[index], [&](const planning::Use& use) {
        return left[use.resource] < network.capacities()[use.resource] * 1e-6;
      });
    });
  }
  return rates;
}

class Prober {
 public:
  Prober(const ProbedFabric& fabric, const planning::Network& network, uint64_t seed)
      : fabric_(fabric), network_(network), seed_(seed) {}

  std::vector<planning::ProbeOutcome> Trace(const planning::ProbeStep& step, ProbedResult& cost) {
    std::vector<planning::ProbeOutcome> outcomes(step.probes.size());
    for (size_t index = 0; index < outcomes.size() && !fabric_.traces_blocked; ++index) {
      const int links =
          network_.routes().Distance(step.probes[index].from, step.probes[index].to).value_or(0);
      outcomes[index].routers = fabric_.bridged ? 0 : links - 1;
      if (!fabric_.bridged && links > 2)
        outcomes[index].second_router =
            absl::StrCat(static_cast<int>(Unit() * fabric_.spines_in_pod));
    }
    cost.traces += outcomes.size();
    cost.time += fabric_.traces_blocked ? net::kMaxTraceTime : kTraceStep;
    return outcomes;
  }

  std::vector<planning::ProbeOutcome> Burst(const planning::ProbeStep& step, ProbedResult& cost) {
    std::vector<planning::ProbeOutcome> outcomes;
    absl::Duration longest;
    for (const Rate rate : FairRates(network_, step.probes)) {
      const absl::Duration time = std::min(step.duration, rate.TimeFor(net::kMaxBurstBytes));
      longest = std::max(longest, time);
      cost.burst_bytes += rate.bytes_per_second() * absl::ToDoubleSeconds(time);
      const double hiccup = Unit() < fabric_.hiccups ? 1 - Unit() / 2 : 1;
      const double factor = (1 + (2 * Unit() - 1) * fabric_.noise) * hiccup;
      outcomes.push_back({.rate = fabric_.bursts_blocked ? Rate() : rate * factor,
                          .busy = fabric_.processors_busy});
    }
    cost.bursts += outcomes.size();
    cost.time += longest + kBurstStep;
    return outcomes;
  }

 private:
  double Unit() { return static_cast<double>(RandomBits(seed_, drawn_++) >> 11) * 0x1p-53; }

  const ProbedFabric& fabric_;
  const planning::Network& network_;
  const uint64_t seed_;
  uint64_t drawn_ = 0;
};

double PartOfBound(const planning::Network& truth, planning::Topology believed, uint32_t hosts) {
  planning::Demand demand{.sources = {0}};
  for (NodeId host = 1; host < hosts; ++host) demand.receivers.push_back({host});
  const planning::Network network(std::move(believed));
  planning::Packing trees =
      planning::PlanTrees(network, demand, network.capacities()).value().trees;
  for (planning::Tree& tree : trees) tree.usage = planning::UsageOf(truth, demand, tree.vertices);
  // A job that is paced runs no faster than its plan.
  const Rate rate =
      std::min(planning::TotalRate(trees),
               planning::HeadroomFor(planning::UsageOf(trees), truth.capacities()).rate);
  return rate / planning::ThinnestCut(truth, demand, truth.capacities()).rate;
}

bool SameGroups(const std::vector<uint32_t>& a, const std::vector<uint32_t>& b) {
  std::set<std::pair<uint32_t, uint32_t>> pairs;
  for (size_t host = 0; host < a.size(); ++host) pairs.emplace(a[host], b[host]);
  return pairs.size() == std::set(a.begin(), a.end()).size() &&
         pairs.size() == std::set(b.begin(), b.end()).size();
}

}  // namespace

ProbedResult SimulateDiscovery(const ProbedFabric& fabric, uint64_t seed) {
  const uint32_t hosts = fabric.hosts();
  std::vector<uint32_t> rack_of(hosts);
  const uint32_t regular = hosts - fabric.stray_hosts;
  for (uint32_t host = 0; host < hosts; ++host) {
    rack_of[host] = host < regular ? host / fabric.hosts_in_rack
                                   : regular / fabric.hosts_in_rack + host - regular;
  }
  if (!fabric.names_by_rack) planning::SeededOrder(~seed).Shuffle(rack_of);
  const planning::Network truth(TrueTopology(fabric, rack_of));

  ProbedResult result;
  Prober prober(fabric, truth, RandomBits(seed, 0));
  planning::Discovery discovery(std::vector<Rate>(hosts), true, RandomBits(seed, 1));
  while (const std::optional<planning::ProbeStep> step = discovery.Next()) {
    discovery.Take(*step, step->kind == planning::ProbeStep::Kind::kTrace
                              ? prober.Trace(*step, result)
                              : prober.Burst(*step, result));
  }
  result.findings = discovery.Result();

  planning::Topology flat = HostsOnly(hosts);
  planning::NetworkMap map;
  map.Add({flat.HostNames(), result.findings});
  const NodeId hub = flat.AddNode("hub", planning::NodeKind::kSwitch).value();
  for (NodeId host = 0; host < hosts; ++host)
    CHECK_OK(flat.AddLink({host, hub, fabric.host_rate, fabric.host_rate}));
  result.planned_part = result.blind_part = PartOfBound(truth, std::move(flat), hosts);
  if (!result.findings.ok()) return result;
  result.racks_exact = SameGroups(result.findings->shape.rack_of, rack_of);
  result.planned_part = PartOfBound(truth, map.ToTopology().topology, hosts);
  return result;
}

}  // namespace banyan::lab
