#include "planning/planner/tree.h"

#include <algorithm>
#include <utility>

#include "planning/planner/routes.h"

namespace banyan::planning {
namespace {

std::vector<uint32_t> WorkersBelow(std::span<const Vertex> vertices) {
  std::vector<uint32_t> below(vertices.size());
  for (size_t i = vertices.size(); i-- > 1;) {
    below[i] += vertices[i].workers;
    below[vertices[i].parent] += below[i];
  }
  return below;
}

}  // namespace

Tree MakeTree(const Network& network, const Demand& demand, uint32_t source,
              std::vector<Vertex> vertices) {
  const std::vector<uint32_t> below = WorkersBelow(vertices);
  std::vector<uint32_t> position(vertices.size());
  std::vector<int> depth(vertices.size());
  Tree tree{.source = source};
  uint32_t kept = 1;
  for (size_t i = 1; i < vertices.size(); ++i) {
    if (below[i] == 0) continue;
    depth[i] = depth[vertices[i].parent] + 1;
    tree.depth = std::max(tree.depth, depth[i]);
    position[i] = kept;
    vertices[kept++] = {vertices[i].node, position[vertices[i].parent], vertices[i].workers};
  }
  vertices.resize(kept);
  tree.usage = UsageOf(network, demand, vertices);
  tree.vertices = std::move(vertices);
  return tree;
}

Tree MakeStar(const Network& network, const Demand& demand, uint32_t source) {
  std::vector<Vertex> vertices = {{.node = demand.sources[source]}};
  for (const Receiver& receiver : demand.receivers) {
    if (receiver.node != demand.sources[source]) {
      vertices.push_back({receiver.node, 0, receiver.workers});
    }
  }
  return MakeTree(network, demand, source, std::move(vertices));
}

Usage UsageOf(const Network& network, const Demand& demand, std::span<const Vertex> vertices) {
  const std::vector<uint32_t> below = WorkersBelow(vertices);
  std::vector<Use> uses;
  uses.reserve((demand.upward ? 4 : 2) * vertices.size());
  const auto send = [&](size_t from, size_t to, double copies) {
    network.routes().Append(vertices[from].node, vertices[to].node, copies, uses);
    if (from > 0 && vertices[from].workers == 0) {
      uses.push_back({network.RelayResource(vertices[from].node), copies});
    }
  };
  for (size_t i = 1; i < vertices.size(); ++i) {
    // Under unicast, the workers of a node do not share a copy.
    const double copies = demand.routing == Routing::kUnicast ? vertices[i].workers : 1;
    send(vertices[i].parent, i, copies);
    if (demand.upward) send(i, vertices[i].parent, demand.combine ? copies : below[i]);
  }
  return Merge(std::move(uses));
}

double Crossings(const Network& network, const Usage& usage) {
  double crossings = 0;
  for (const Use& use : usage) crossings += network.IsLink(use.resource) ? use.copies : 0;
  return crossings;
}

Rate TotalRate(const Packing& packing) {
  Rate total;
  for (const Tree& tree : packing) total += tree.rate;
  return total;
}

int Depth(const Packing& packing) {
  int depth = 0;
  for (const Tree& tree : packing) depth = std::max(depth, tree.depth);
  return depth;
}

Usage UsageOf(const Packing& packing) {
  const Rate total = TotalRate(packing);
  std::vector<double> copies;
  for (const Tree& tree : packing) {
    if (tree.usage.empty()) continue;
    copies.resize(std::max<size_t>(copies.size(), tree.usage.back().resource + 1));
    const double part = tree.rate / total;
    for (const Use& use : tree.usage) copies[use.resource] += use.copies * part;
  }
  return Sparse(copies);
}

void ScaleTo(Rate total, Packing& packing) {
  const Rate before = TotalRate(packing);
  for (Tree& tree : packing) tree.rate = total * (tree.rate / before);
}

void MergeEqualTrees(Packing& packing) {
  Packing merged;
  for (Tree& tree : packing) {
    const auto equal = std::ranges::find_if(merged, [&](const Tree& other) {
      return other.source == tree.source && other.usage == tree.usage;
    });
    if (equal == merged.end()) {
      merged.push_back(std::move(tree));
    } else {
      equal->rate += tree.rate;
    }
  }
  packing = std::move(merged);
}

absl::Duration RoundTime(const Demand& demand, Rate rate, int depth) {
  return rate.TimeFor(static_cast<double>(demand.payload_bytes)) +
         kHopDelay * depth * (demand.upward ? 2 : 1);
}

}  // namespace banyan::planning
