// A PathCost is what a chunk costs in a tree, as its members measure. Each node adds its
// own stage to the kDone frame that it passes up, and the lead shard sizes chunks by the result.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace banyan::net {

// A LinearCost is a time in seconds, as a fixed part and one that grows with the size.
struct LinearCost {
  float each = 0;
  float per_byte = 0;

  double For(double bytes) const { return each + per_byte * bytes; }
};

// A StageCost is what chunks cost one member, as its transport measures it.
struct StageCost {
  // This is the processor time to send or receive a frame, with its share of summing and stepping.
  LinearCost frame = {5e-6F, 0.2e-9F};
  // This is timed from the first byte of an arriving chunk to its last.
  float wire_per_byte = 0;
  // The member's work takes this many times as long for having to share a processor.
  float crowding = 1;
};

struct PathCost {
  LinearCost latency;  // A chunk loses this time in crossing the slowest path one way.
  LinearCost busiest;  // A chunk going one way keeps one node busy for at most this long.
  float slowest_wire_per_byte = 0;

  // Takes in a sibling's subtree.
  void Merge(const PathCost& other) {
    const auto raise = [](LinearCost& cost, const LinearCost& to) {
      cost = {std::max(cost.each, to.each), std::max(cost.per_byte, to.per_byte)};
    };
    raise(latency, other.latency);
    raise(busiest, other.busiest);
    slowest_wire_per_byte = std::max(slowest_wire_per_byte, other.slowest_wire_per_byte);
  }

  // Puts a node above the subtree. A chunk is one frame on each of the node's streams.
  void AddStage(const StageCost& stage, uint32_t streams) {
    const LinearCost node = {stage.frame.each * static_cast<float>(streams),
                             stage.frame.per_byte * static_cast<float>(streams)};
    // Where members share processors, one that waits for the pipeline to fill leaves them to the
    // others.
    latency.each += node.each / stage.crowding;
    latency.per_byte += std::max(node.per_byte, stage.wire_per_byte) / stage.crowding;
    Merge({.busiest = {node.each * stage.crowding, node.per_byte * stage.crowding},
           .slowest_wire_per_byte = stage.wire_per_byte});
  }

  bool valid() const {
    return std::ranges::all_of(
        std::initializer_list<float>{latency.each, latency.per_byte, busiest.each, busiest.per_byte,
                                     slowest_wire_per_byte},
        [](float seconds) { return std::isfinite(seconds) && seconds >= 0; });
  }
};

}  // namespace banyan::net
