// A Resumption says where a halted job goes on, and is found from its members' positions.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "net/wire/index_set.h"
#include "proto/job.pb.h"

namespace banyan::scheduler {

struct Resumption {
  using Positions = std::span<const proto::Position* const>;

  // `veterans` may be empty. With `reloaded`, the shards have come from a checkpoint since the last
  // membership, and know nothing of a round under way.
  static Resumption Find(Positions shards, Positions veterans, bool reloaded);

  // The next four fields are as in a Membership.
  uint64_t round = 0;
  bool repair = false;
  std::string terms;
  net::IndexSet settled;

  bool unsummed = false;  // Some shard has yet to complete the round that is to be repaired.
  bool seeded = true;
  bool owes_catch_up = false;
  // A repair needs these ranks, for a value that only they have.
  net::IndexSet needed;
  // Unless the shards' state fits them, the veterans must start over from it.
  bool fits_veterans = true;
};

}  // namespace banyan::scheduler
