// A ChunkSizer chooses each round's chunk sizes, from the grant and from what the members have
// measured. The lead shard owns one. docs/architecture.md has the model.
#pragma once

#include <cstdint>
#include <optional>

#include "base/units.h"
#include "model/chunk_schedule.h"
#include "net/wire/path_cost.h"

namespace banyan::server {

// A Pipeline describes a job's traffic under one plan.
struct Pipeline {
  uint64_t bytes = 0;        // The whole model has this size.
  double largest_share = 1;  // The largest shard owns this fraction of the bytes.
  std::optional<Rate> rate;  // All the trees together have this rate, where they are paced.
  uint32_t depth = 1;        // A shard's furthest worker is this many hops away.
  uint64_t window_bytes = 0;
  // scheduler/fabric/plan_shape.h describes these two.
  double turns = depth;
  double duty = 1;
};

class ChunkSizer {
 public:
  void SetPipeline(const Pipeline& pipeline);
  void SetCost(const net::PathCost& cost) { cost_ = cost; }

  // Returns the sizes for a round under this `share` of the plan's rate, whose chunks shrink to
  // `compressed` of their size.
  model::ChunkSizes Choose(double share, bool upward, double compressed = 1);

 private:
  Pipeline pipeline_;
  net::PathCost cost_;
  std::optional<model::ChunkSizes> last_;
};

}  // namespace banyan::server
