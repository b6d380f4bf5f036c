// A job's ranks may form groups of equal size, in order, each of which all-reduces apart from the
// others. The ranks with the same place in their groups are on the same node, as the GPUs of one
// host are. So the job has one plan, one grant and one sequence of rounds, and each group has its
// own copy of the trees, as a transfer of its own.
#pragma once

#include <cstdint>

#include "base/ids.h"
#include "net/wire/index_set.h"

namespace banyan::net {

struct Groups {
  uint32_t count = 1;
  uint32_t size = 1;

  uint32_t Of(Rank rank) const { return rank / size; }
  uint32_t PlaceOf(Rank rank) const { return rank % size; }
  Rank RankOf(uint32_t group, uint32_t place) const { return group * size + place; }
  // Returns those of `ranks` that are in the group.
  IndexSet Among(uint32_t group, const IndexSet& ranks) const {
    return ranks.Without(ranks.Without(IndexSet::Range(RankOf(group, 0), RankOf(group + 1, 0))));
  }
};

}  // namespace banyan::net
