// PlanPartition chooses a pipeline's placement, cuts and micro-batches, and times simpler splits.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "planning/partition/placement.h"
#include "planning/partition/profile.h"
#include "planning/partition/search.h"

namespace banyan::partition {

inline constexpr size_t kMaxStages = 1024;
inline constexpr size_t kMaxRankSlots = 65'536;
inline constexpr int kRandomSplits = 31;

struct Partition {
  Terms terms;
  Placement placement;
  std::vector<Site> sites;
  Choice choice;
  std::vector<StageCost> costs;
  bool exact = false;  // No other cuts or batching are faster in this placement.

  // The baselines have the same placement, and each has its best batching. They have no cuts where
  // they do not fit.
  Choice even;
  Choice random;  // This choice is the median of the random splits that fit.
};

// `terms.stages` follows from the slots. A model that does not fit is InvalidArgument, and the
// error names a layer.
absl::StatusOr<Partition> PlanPartition(const Profile& profile, const planning::Network& network,
                                        std::span<const RankSlot> slots, Terms terms);

}  // namespace banyan::partition
