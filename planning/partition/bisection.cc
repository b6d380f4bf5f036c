#include "planning/partition/bisection.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace banyan::partition {
namespace {

// Lowers `cuts` to the highest that keep within `limit`, if any do.
//
// Filling each stage greedily is not enough, since a cut may be too dear for its hop and a layer
// too large for its host. But where two sets of cuts keep within a limit, so does the one that
// takes the higher of each pair. So there is a highest set, and lowering a cut only as far as it
// must go never passes it. Each cut moves one way, which makes the time linear in the layers.
bool LowerToLimit(const Pipeline& pipeline, double limit, double hop_weight, Cuts& cuts) {
  const uint32_t last = pipeline.stages() - 1;
  for (uint32_t at = 0;;) {
    const auto holds = [&](uint32_t end) {
      const StageCost cost = pipeline.Cost(at, cuts[at], end);
      return pipeline.Fits(at, cost) && Bottleneck(pipeline, cost, 0) <= limit;
    };
    if (at == last) return holds(cuts.back());
    uint32_t& end = cuts[at + 1];
    if (end > cuts[at] && !holds(end)) {
      const auto ends = std::views::iota(cuts[at] + 1, end);
      end = cuts[at] + (std::ranges::partition_point(ends, holds) - ends.begin());
    }
    while (end > at && 2 * pipeline.SendTime(at, end) * hop_weight > limit) --end;
    if (end <= at) return false;
    if (end > cuts[at]) {
      ++at;
    } else {
      cuts[at--] = end - 1;
    }
  }
}

}  // namespace

double Bottleneck(const Pipeline& pipeline, const Cuts& cuts, double hop_weight) {
  double most = 0;
  for (uint32_t at = 0; at < pipeline.stages(); ++at)
    most =
        std::max(most, Bottleneck(pipeline, pipeline.Cost(at, cuts[at], cuts[at + 1]), hop_weight));
  return most;
}

std::optional<Cuts> Bisect(const Pipeline& pipeline, double hop_weight) {
  Cuts best = {0};
  for (uint32_t left = pipeline.stages(); left-- > 0;) best.push_back(pipeline.layers() - left);
  if (!LowerToLimit(pipeline, kNever, hop_weight, best)) return std::nullopt;
  double low = 0;
  double high = Bottleneck(pipeline, best, hop_weight);
  Cuts cuts;
  while (high - low > 1e-9 * high + 1e-15) {
    const double limit = (low + high) / 2;
    cuts = best;  // A lower limit allows no higher cuts.
    if (LowerToLimit(pipeline, limit, hop_weight, cuts)) {
      std::swap(best, cuts);
      high = std::min(limit, Bottleneck(pipeline, best, hop_weight));
    } else {
      low = limit;
    }
  }
  return best;
}

}  // namespace banyan::partition
