#include "scheduler/fabric/job_layout.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "base/ids.h"
#include "base/status.h"
#include "planning/planner/planner.h"
#include "scheduler/fabric/hop_flows.h"

namespace banyan::scheduler {
namespace {

using Role = TreeVertex::Role;
using RanksByNode = absl::flat_hash_map<planning::NodeId, std::vector<Rank>>;

// Without a topology, this rate only sets how a payload's time weighs against a tree's depth.
constexpr Rate kAssumedLinkRate = Rate::Gbps(25);

absl::StatusOr<planning::Demand> MakeDemand(const planning::Topology& topology,
                                            const JobShape& shape, RanksByNode& ranks) {
  planning::Demand demand{.upward = true,
                          .combine = shape.combine,
                          .routing = shape.routing,
                          .payload_bytes = shape.model_bytes,
                          .least_rate = shape.min_rate};
  for (const std::string& name : shape.shard_nodes) {
    BANYAN_ASSIGN_OR_RETURN(demand.sources.emplace_back(), topology.ResolveHost(name));
  }
  for (Rank rank = 0; rank < shape.worker_nodes.size(); ++rank) {
    if (shape.worker_nodes[rank].empty()) continue;
    BANYAN_ASSIGN_OR_RETURN(const planning::NodeId node,
                            topology.ResolveHost(shape.worker_nodes[rank]));
    if (ranks[node].empty()) demand.receivers.push_back({.node = node});
    ranks[node].push_back(rank);
  }
  for (planning::Receiver& receiver : demand.receivers)
    receiver.workers = ranks[receiver.node].size();
  return demand;
}

// One worker of each node takes the node's copy and passes it to the others. Which one goes by
// `turn`, so that a node's workers share that work between them.
JobTree ToProcesses(const planning::Topology& topology, const JobShape& shape,
                    const RanksByNode& ranks, const HopFlows& flows, const planning::Tree& tree,
                    size_t turn) {
  JobTree result{.rate = tree.rate};
  std::vector<TreeVertex>& out = result.vertices;
  out.reserve(1 + shape.worker_nodes.size() +
              std::ranges::count(tree.vertices, 0U, &planning::Vertex::workers));
  const auto add_workers = [&](planning::NodeId node, uint32_t parent, bool through_one) {
    const std::vector<Rank>& local = ranks.at(node);
    const auto first = static_cast<uint32_t>(out.size());
    for (size_t i = 0; i < local.size(); ++i) {
      const Rank rank = local[(turn + i) % local.size()];
      out.push_back(
          {Role::kWorker, rank, shape.worker_nodes[rank], through_one && i > 0 ? first : parent});
    }
    return through_one ? first : parent;
  };

  out.push_back({Role::kShard, tree.source, shape.shard_nodes[tree.source]});
  // Each of the tree's vertices has a position in `out`.
  std::vector<uint32_t> sender(tree.vertices.size());
  if (ranks.contains(tree.vertices[0].node)) {
    // Behind a relay a shard sends each byte once, so a worker beside it has to pass the byte on.
    const bool relayed = tree.vertices.size() > 1 && tree.vertices[1].workers == 0;
    sender[0] = add_workers(tree.vertices[0].node, 0, relayed);
  }
  for (size_t i = 1; i < tree.vertices.size(); ++i) {
    const planning::Vertex& vertex = tree.vertices[i];
    const size_t first = out.size();
    if (vertex.workers > 0) {
      sender[i] =
          add_workers(vertex.node, sender[vertex.parent], shape.routing != Routing::kUnicast);
    } else {
      sender[i] = out.size();
      out.push_back({Role::kRelay, 0, topology.name(vertex.node), sender[vertex.parent]});
    }
    const auto hop = flows.find(std::pair(tree.vertices[vertex.parent].node, vertex.node));
    if (hop != flows.end()) out[first].flows = hop->second;
  }
  return result;
}

bool SameTree(const JobTree& a, const JobTree& b) {
  return std::abs(a.rate / b.rate - 1) < 1e-6 &&
         std::ranges::equal(
             a.vertices, b.vertices,
             [](const TreeVertex& x, const TreeVertex& y) {
               return x.role == y.role && x.index == y.index && x.parent == y.parent &&
                      x.node == y.node;
             });
}

}  // namespace

absl::StatusOr<planning::Demand> DemandOf(const planning::Topology& topology,
                                          const JobShape& shape) {
  RanksByNode ranks;
  return MakeDemand(topology, shape, ranks);
}

absl::StatusOr<JobLayout> LayOut(const planning::Network& network, const JobShape& shape,
                                 const LayoutOptions& options) {
  RanksByNode ranks;
  BANYAN_ASSIGN_OR_RETURN(planning::Demand demand, MakeDemand(network.topology(), shape, ranks));
  demand.upward = options.upward;
  demand.shares = options.shares;
  demand.seed = options.seed;
  BANYAN_ASSIGN_OR_RETURN(
      planning::Plan plan,
      planning::PlanTrees(network, demand, network.capacities(), options.others));

  JobLayout layout{.shares = std::move(plan.shares), .rate = planning::TotalRate(plan.trees)};
  layout.trees.resize(shape.shard_nodes.size());
  const HopFlows flows = ChooseFlows(network, plan.trees, options.hidden_paths);
  for (size_t i = 0; i < plan.trees.size(); ++i) {
    layout.trees[plan.trees[i].source].push_back(
        ToProcesses(network.topology(), shape, ranks, flows, plan.trees[i], i));
  }
  (demand.upward ? layout.two_way : layout.downward) =
      std::make_shared<planning::Usage>(planning::UsageOf(plan.trees));
  demand.upward = !demand.upward;
  for (planning::Tree& tree : plan.trees)
    tree.usage = planning::UsageOf(network, demand, tree.vertices);
  (demand.upward ? layout.two_way : layout.downward) =
      std::make_shared<planning::Usage>(planning::UsageOf(plan.trees));
  // A job that did not state its model's size is judged by rate alone.
  demand.upward = false;
  if (demand.payload_bytes == 0) demand.payload_bytes = kGiB * kGiB;
  layout.pull_time = planning::RoundTime(
      demand, planning::HeadroomFor(*layout.downward, network.capacities()).rate,
      planning::Depth(plan.trees));
  return layout;
}

bool SameTrees(const std::vector<std::vector<JobTree>>& a,
               const std::vector<std::vector<JobTree>>& b) {
  return std::ranges::equal(
      a, b, [](const auto& x, const auto& y) { return std::ranges::equal(x, y, SameTree); });
}

planning::Topology SingleSwitch(const JobShape& shape) {
  planning::Topology topology;
  // The space keeps its name apart from any host's.
  const planning::NodeId hub = topology.AddNode("the switch", planning::NodeKind::kSwitch).value();
  for (const std::vector<std::string>* names : {&shape.worker_nodes, &shape.shard_nodes}) {
    for (const std::string& name : *names) {
      if (name.empty()) continue;
      // A node that several processes share is refused the second time.
      const absl::StatusOr<planning::NodeId> host =
          topology.AddNode(name, planning::NodeKind::kHost);
      if (host.ok()) CHECK_OK(topology.AddLink({*host, hub, kAssumedLinkRate, kAssumedLinkRate}));
    }
  }
  return topology;
}

}  // namespace banyan::scheduler
