// Trips finds the shortest trips under a limit on the bottleneck. A trip is one micro-batch's way
// through stages and their hops, there and back: what a pipeline loses in filling and draining.
//
// It runs a dynamic program from the last stage to the first. A trip is a sum, so a sliding window
// finds each minimum, and the time is that of stages times layers.
#pragma once

#include <cstdint>
#include <vector>

#include "planning/partition/pipeline.h"

namespace banyan::partition {

class Trips {
 public:
  Trips(const Pipeline& pipeline, double limit_s);

  // Returns what constructing a Trips takes from a budget.
  static int64_t Work(const Pipeline& pipeline) {
    return int64_t{5} * pipeline.stages() * pipeline.layers();
  }
  // With this weight, no step is shorter than its bottleneck for each micro-batch.
  static double HopWeight(const Pipeline& pipeline) {
    return pipeline.schedule() == Schedule::kGPipe ? 1 : 0.5;
  }

  // Returns the trip through the stages from this one on, if it starts at this layer. It is kNever
  // where they do not keep within the limit and their memory. The first stage's round counts too,
  // since it ends last.
  double From(uint32_t stage, uint32_t first) const { return ways_[stage][first].seconds; }
  // Returns the cuts of From(0, 0), which must be finite.
  Cuts Shortest() const;

 private:
  struct Way {
    double seconds = kNever;
    uint32_t end = 0;
  };

  std::vector<std::vector<Way>> ways_;  // The indices are the stage, and then its first layer.
};

}  // namespace banyan::partition
