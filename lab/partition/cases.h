// Seeded pipelines for the tests and the benchmark, and the exact method that bisection replaces.
#pragma once

#include <cstdint>
#include <vector>

#include "planning/partition/pipeline.h"

namespace banyan::lab {

// The profile has sizes from 1 to 64. Layers differ a hundredfold, and times have an overhead, a
// power of the size, and for some a cliff where a cache would overflow.
partition::Profile RandomProfile(uint64_t seed, uint32_t layers);

struct Case {
  partition::Profile profile;
  partition::Terms terms;
  std::vector<partition::Site> sites;
};

// Hosts differ in speed and memory, and a third of the hops are slower than the layers.
Case RandomCase(uint64_t seed, uint32_t layers, uint32_t stages);

// The least bottleneck, by the dynamic program over stages and cuts. kNever if nothing fits.
double ExactBottleneck(const partition::Pipeline& pipeline, double hop_weight);

}  // namespace banyan::lab
