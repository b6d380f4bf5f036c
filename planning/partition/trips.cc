#include "planning/partition/trips.h"

#include <deque>

#include "planning/partition/bisection.h"

namespace banyan::partition {

Trips::Trips(const Pipeline& pipeline, double limit_s)
    : ways_(pipeline.stages() + 1, std::vector<Way>(pipeline.layers() + 1)) {
  ways_.back().back().seconds = 0;
  // `ends` has the ends that are in reach and may yet be the best, farthest first. Their times are
  // as if the stage began with the first layer, which changes all of them alike.
  std::deque<Way> ends;
  for (uint32_t at = pipeline.stages(); at-- > 0;) {
    const auto holds = [&](uint32_t first, uint32_t end) {
      const StageCost cost = pipeline.Cost(at, first, end);
      return pipeline.Fits(at, cost) && Bottleneck(pipeline, cost, 0) <= limit_s;
    };
    ends.clear();
    StageCost from_start = pipeline.Cost(at, 0, pipeline.layers());
    for (uint32_t first = pipeline.layers(); first-- > at;) {
      const double seconds = from_start.forward_s + from_start.backward_s + 2 * from_start.send_s +
                             (at == 0 ? from_start.round_s : 0) + From(at + 1, first + 1);
      if (seconds < kNever && 2 * from_start.send_s * HopWeight(pipeline) <= limit_s) {
        while (!ends.empty() && ends.back().seconds >= seconds) ends.pop_back();
        ends.push_back({seconds, first + 1});
      }
      while (!ends.empty() && !holds(first, ends.front().end)) ends.pop_front();
      from_start = pipeline.Cost(at, 0, first);
      if (ends.empty()) continue;
      ways_[at][first] = {ends.front().seconds - from_start.forward_s - from_start.backward_s,
                          ends.front().end};
    }
  }
}

Cuts Trips::Shortest() const {
  Cuts cuts(ways_.size());
  for (size_t at = 1; at < cuts.size(); ++at) cuts[at] = ways_[at - 1][cuts[at - 1]].end;
  return cuts;
}

}  // namespace banyan::partition
