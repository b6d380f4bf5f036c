// Search chooses the cuts and the number of micro-batches together, and is deterministic.
#pragma once

#include <cstdint>
#include <span>

#include "planning/partition/branch_and_bound.h"
#include "planning/partition/pipeline.h"

namespace banyan::partition {

// A Budget says what each part of the search may spend. It counts steps and not seconds, so that a
// busy machine gives the same plan as an idle one.
struct Budget {
  int64_t trips = 2'000'000;
  int64_t polish = 2'000'000;
  int64_t proof = 3'000'000;
  int64_t cross = 200'000'000;  // Only thousands of micro-batches under 1F1B use it up.
};

struct Found {
  Choice choice;       // The choice has no cuts if none fit.
  bool exact = false;  // No other choice is faster.
};

// `pipelines` differ only in their batching.
Found Search(std::span<const Pipeline> pipelines, Budget budget = {});

// Returns these cuts at their best batching.
Choice BestBatching(std::span<const Pipeline> pipelines, const Cuts& cuts);

}  // namespace banyan::partition
