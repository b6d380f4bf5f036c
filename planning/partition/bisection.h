// Bisection finds the cuts with the least bottleneck, which is the time between two micro-batches
// at the slowest stage or hop.
#pragma once

#include <optional>

#include "planning/partition/pipeline.h"

namespace banyan::partition {

// A stage's round counts in equal parts for each micro-batch. Its hop, which carries each both
// ways, counts `hop_weight` times.
inline double Bottleneck(const Pipeline& pipeline, const StageCost& cost, double hop_weight) {
  return std::max(cost.forward_s + cost.backward_s + cost.round_s / pipeline.batching().count,
                  2 * cost.send_s * hop_weight);
}
double Bottleneck(const Pipeline& pipeline, const Cuts& cuts, double hop_weight);

// The bottleneck is exact to nine digits. Returns nothing only if no cuts fit in memory.
std::optional<Cuts> Bisect(const Pipeline& pipeline, double hop_weight);

}  // namespace banyan::partition
