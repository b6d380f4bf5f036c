// A Tree is a tree of nodes, with what it uses and its rate. A Packing is a set of trees.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "planning/planner/demand.h"
#include "planning/planner/network.h"
#include "planning/planner/usage.h"

namespace banyan::planning {

struct Vertex {
  NodeId node = 0;
  uint32_t parent = 0;   // The parent is an earlier position. The first vertex has none.
  uint32_t workers = 0;  // After the first vertex, 0 means a relay.

  bool operator==(const Vertex&) const = default;
};

// A Tree leads from one source to all the receivers. No node appears twice, and no relay is a leaf.
struct Tree {
  uint32_t source = 0;  // The source is a position in the demand's sources.
  std::vector<Vertex> vertices;
  Usage usage;
  int depth = 0;  // The depth is in hops.
  Rate rate;
};

using Packing = std::vector<Tree>;

// Drops the relays that lead nowhere, and works out usage and depth.
Tree MakeTree(const Network& network, const Demand& demand, uint32_t source,
              std::vector<Vertex> vertices);

// Makes a tree with a hop from the source to every receiver. Each must have a route.
Tree MakeStar(const Network& network, const Demand& demand, uint32_t source);

Usage UsageOf(const Network& network, const Demand& demand, std::span<const Vertex> vertices);

// Returns how many links one copy crosses.
double Crossings(const Network& network, const Usage& usage);

Rate TotalRate(const Packing& packing);
int Depth(const Packing& packing);

// Returns what the trees use together, for each unit of their total rate.
Usage UsageOf(const Packing& packing);

// Scales all rates alike, so that they add up to `total`.
void ScaleTo(Rate total, Packing& packing);

// Makes one tree of those that have the same source and usage.
void MergeEqualTrees(Packing& packing);

// Returns payload / rate + depth * hop delay. The depth counts twice if the round goes both ways.
absl::Duration RoundTime(const Demand& demand, Rate rate, int depth);

}  // namespace banyan::planning
