// BranchAndBound is the exact search for cuts. It can finish only where layers or stages are few.
#pragma once

#include <cstdint>

#include "planning/partition/pipeline.h"

namespace banyan::partition {

// Times that differ by less than this fraction are the same, but for rounding.
inline constexpr double kSameTime = 1e-9;

struct Choice {
  // Takes the cuts `other` if they are faster, and returns whether it did.
  bool Consider(const Pipeline& pipeline, const Cuts& other);

  Batching batching;
  Cuts cuts;
  double step_s = kNever;
};

// Returns a lower bound on the step time of any cuts.
double LeastStepTime(const Pipeline& pipeline);

// Improves `best`, and spends from `budget`. Returns whether it has ruled out all other cuts.
bool BranchAndBound(const Pipeline& pipeline, Choice& best, int64_t& budget);

}  // namespace banyan::partition
