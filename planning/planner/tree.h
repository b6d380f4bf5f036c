// Trees of nodes, what they use, and sets of them with rates.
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
  uint32_t parent = 0;   // An earlier position in the list. Unused for the first vertex.
  uint32_t workers = 0;  // After the first vertex, 0 means a relay.

  bool operator==(const Vertex&) const = default;
};

// Hops from one source to all the receivers. No node appears twice, and no relay is a leaf.
struct Tree {
  uint32_t source = 0;  // A position in the demand's sources.
  std::vector<Vertex> vertices;
  Usage usage;
  int depth = 0;  // The depth is in hops.
  Rate rate;
};

using Packing = std::vector<Tree>;

// Drops the relays that lead nowhere, and works out usage and depth.
Tree MakeTree(const Network& network, const Demand& demand, uint32_t source,
              std::vector<Vertex> vertices);

// A hop from the source to every receiver. Each must have a route.
Tree MakeStar(const Network& network, const Demand& demand, uint32_t source);

Usage UsageOf(const Network& network, const Demand& demand, std::span<const Vertex> vertices);

// How many links one copy crosses.
double Crossings(const Network& network, const Usage& usage);

Rate TotalRate(const Packing& packing);
int Depth(const Packing& packing);

// What the trees use together, for each unit of their total rate.
Usage UsageOf(const Packing& packing);

// Scales all rates alike, so that they add up to `total`.
void ScaleTo(Rate total, Packing& packing);

// Makes one tree of those that have the same source and usage.
void MergeEqualTrees(Packing& packing);

// payload / rate + depth * hop delay, with the depth counted twice for a round that goes both ways.
absl::Duration RoundTime(const Demand& demand, Rate rate, int depth);

}  // namespace banyan::planning
