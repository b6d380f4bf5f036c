#include "cli/fabric/plan_report.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/collect.h"
#include "planning/planner/cut_bound.h"
#include "planning/planner/routes.h"
#include "planning/topology/hostlist.h"
#include "scheduler/fabric/offline.h"

namespace banyan::cli {
namespace {

std::optional<absl::Duration> UnicastRound(const planning::Network& network,
                                           planning::Demand demand,
                                           std::span<const Rate> available) {
  demand.routing = Routing::kUnicast;
  demand.rate.reset();
  const absl::StatusOr<planning::Plan> plan = planning::PlanTrees(network, demand, available);
  if (!plan.ok()) return std::nullopt;
  return planning::RoundTime(demand, planning::TotalRate(plan->trees), 1);
}

// Times a pipelined ring in rack order, as collective libraries run it, over ordinary routing.
// Downward it is a chain from the first source. Both ways it is an all-reduce among the receivers.
std::optional<absl::Duration> RingRound(const planning::Network& network,
                                        const planning::Demand& demand,
                                        std::span<const Rate> available) {
  const planning::NodeId source = demand.sources.front();
  std::vector<planning::NodeId> ring;
  for (const planning::Receiver& receiver : demand.receivers) {
    if (demand.upward || receiver.node != source) ring.push_back(receiver.node);
  }
  std::ranges::sort(ring, {}, [&](planning::NodeId node) {
    return std::pair(network.Anchor(node) - network.Anchor(source), node);
  });
  ring.insert(ring.begin(), demand.upward ? ring.back() : source);
  const auto hops = static_cast<double>(ring.size() - 1);
  const double copies = demand.upward ? 2 * (hops - 1) / hops : 1;
  std::vector<planning::Use> uses;
  for (size_t i = 1; i < ring.size(); ++i) {
    if (!network.routes().Distance(ring[i - 1], ring[i])) return std::nullopt;
    network.routes().Append(ring[i - 1], ring[i], copies, uses);
  }
  const planning::Headroom headroom =
      planning::HeadroomFor(planning::Merge(std::move(uses)), available);
  if (!headroom.bottleneck || headroom.rate <= Rate()) return std::nullopt;
  return planning::RoundTime(demand, headroom.rate,
                             static_cast<int>(demand.upward ? hops - 1 : hops));
}

void Assess(const planning::Network& network, std::span<const Rate> available, Outcome& outcome) {
  const planning::Packing& trees = outcome.plan->trees;
  planning::Demand demand = outcome.demand;
  if (demand.payload_bytes == 0) demand.payload_bytes = kExamplePayload;
  outcome.rate = demand.rate.value_or(planning::TotalRate(trees));
  outcome.bound = std::min(planning::ThinnestCut(network, demand, available).rate,
                           planning::HostBound(network, demand, available));
  outcome.bottleneck = planning::HeadroomFor(planning::UsageOf(trees), available).bottleneck;
  outcome.payload_bytes = demand.payload_bytes;
  outcome.round = planning::RoundTime(demand, outcome.rate, planning::Depth(trees));
  outcome.unicast_round = UnicastRound(network, demand, available);
  outcome.ring_round = RingRound(network, demand, available);
}

}  // namespace

PlanReport MakeReport(const planning::Network& network, std::vector<planning::Demand> demands) {
  PlanReport report{.network = &network};
  scheduler::OfflinePlanner planner(network);
  for (planning::Demand& demand : demands) {
    const std::vector<Rate> available = planner.ledger().available();
    Outcome& outcome = report.outcomes.emplace_back();
    outcome.plan = planner.Reserve(demand);
    outcome.demand = std::move(demand);
    if (outcome.plan.ok()) Assess(network, available, outcome);
  }
  report.booked = planner.ledger().booked();
  return report;
}

std::string Title(const planning::Topology& topology, const planning::Demand& demand) {
  const std::vector<std::string> sources = topology.Names(demand.sources);
  const std::vector<std::string> receivers =
      topology.Names(Collect(demand.receivers, &planning::Receiver::node));
  return absl::StrCat(planning::CompressHostlist(sources), demand.upward ? " to and from " : " to ",
                      planning::CompressHostlist(receivers));
}

}  // namespace banyan::cli
