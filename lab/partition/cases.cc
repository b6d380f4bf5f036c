#include "lab/partition/cases.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "planning/partition/bisection.h"

namespace banyan::lab {
namespace {

class Rng {
 public:
  explicit Rng(uint64_t seed) : seed_(RandomBits(seed, 0)) {}

  bool OneIn(uint64_t count) { return Below(count) == 0; }
  uint64_t Below(uint64_t count) { return RandomBits(seed_, next_++) % count; }
  // Uniform in the logarithm.
  double Between(double low, double high) {
    return low * std::pow(high / low, static_cast<double>(Below(1'000'000)) / 1e6);
  }

 private:
  uint64_t seed_;
  uint64_t next_ = 0;
};

}  // namespace

partition::Profile RandomProfile(uint64_t seed, uint32_t layers) {
  Rng rng(seed);
  partition::Profile profile{{1, 2, 4, 8, 16, 32, 64}};
  for (uint32_t index = 0; index < layers; ++index) {
    partition::Layer& layer =
        profile.layers.emplace_back(absl::StrCat("block", index), rng.Between(1e4, 1e8));
    const double each_s = rng.Between(1e-4, 1e-2);
    const double overhead_s = rng.Between(1e-4, 1e-2);
    const double power = rng.Between(0.6, 1.2);
    const double cliff = rng.Between(4, 256);
    const double backward = rng.Between(1, 3);
    const double bytes = rng.Between(1e4, 1e7);
    for (const uint32_t size : profile.sizes) {
      const double seconds = each_s * std::pow(size, power) * (size > cliff ? 1.5 : 1);
      layer.samples.push_back(
          {overhead_s + seconds, overhead_s + backward * seconds, bytes * size, bytes * size});
    }
  }
  return profile;
}

Case RandomCase(uint64_t seed, uint32_t layers, uint32_t stages) {
  Rng rng(~seed);
  Case made{RandomProfile(seed, layers), {.stages = stages}};
  made.terms.batch = (rng.OneIn(2) ? 16 : 24) << rng.Below(4);
  made.terms.schedule = rng.OneIn(2) ? partition::Schedule::kGPipe : partition::Schedule::kOneFOneB;
  const bool uneven = rng.OneIn(2);
  const bool tight = rng.OneIn(3);
  const bool replicated = rng.OneIn(2);
  const partition::Workload workload = partition::Workload::Make(made.profile, made.terms).value();
  const double whole_bytes = partition::Pipeline(workload, std::vector<partition::Site>(stages),
                                                 workload.batchings().back())
                                 .Cost(0, 0, layers)
                                 .memory_bytes;
  const auto passage = [&] {
    return partition::Passage{Rate::Gbps(rng.OneIn(3) ? rng.Between(0.05, 1) : rng.Between(5, 100)),
                              absl::Microseconds(100)};
  };
  for (uint32_t stage = 0; stage < stages; ++stage) {
    partition::Site& site = made.sites.emplace_back();
    if (uneven) site.speed = rng.Between(0.4, 2.5);
    if (tight) site.memory_bytes = rng.Between(1, 4) * whole_bytes / stages;
    if (stage + 1 < stages) site.onward = passage();
    if (replicated) site.round = passage();
  }
  return made;
}

double ExactBottleneck(const partition::Pipeline& pipeline, double hop_weight) {
  // For each cut, this is the least bottleneck with which the stages so far can end there.
  std::vector<double> least(pipeline.layers() + 1, partition::kNever);
  least[0] = 0;
  for (uint32_t stage = 0; stage < pipeline.stages(); ++stage) {
    std::vector<double> next(least.size(), partition::kNever);
    for (uint32_t end = stage + 1; end <= pipeline.layers(); ++end) {
      for (uint32_t first = end; first-- > stage;) {
        const partition::StageCost cost = pipeline.Cost(stage, first, end);
        const double own = partition::Bottleneck(pipeline, cost, hop_weight);
        if (!pipeline.Fits(stage, cost) || own >= next[end]) break;
        next[end] = std::min(next[end], std::max(least[first], own));
      }
    }
    least = std::move(next);
  }
  return least.back();
}

}  // namespace banyan::lab
