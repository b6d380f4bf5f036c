#include "scheduler/job/resumption.h"

#include <algorithm>

namespace banyan::scheduler {
namespace {

net::IndexSet Decoded(std::string_view bytes) { return net::IndexSet::DecodeOrEmpty(bytes); }

}  // namespace

// A worker finishes a round only when all shards have, and no round starts until all workers have
// finished the last. So no two members are more than one round apart.
Resumption Resumption::Find(Positions shards, Positions veterans, bool reloaded) {
  const auto rounds = [](const proto::Position* position) { return position->rounds(); };
  const uint64_t slowest_shard = rounds(std::ranges::min(shards, {}, rounds));
  Resumption found{.round = veterans.empty() ? slowest_shard
                                             : rounds(std::ranges::min(veterans, {}, rounds))};
  const auto has_begun = [&](const proto::Position* position) {
    return !position->terms().empty() && position->terms_round() == found.round;
  };

  for (const proto::Position* shard : shards) {
    found.seeded &= shard->seeded();
    found.owes_catch_up |= shard->owes_catch_up();
    found.fits_veterans &= shard->rounds() <= found.round + (has_begun(shard) ? 1 : 0);
    found.fits_veterans &= !shard->lacks_means();
    if (!has_begun(shard)) continue;
    const bool open = shard->open() && !veterans.empty();
    if (open || (shard->stepped() && !found.repair)) found.terms = shard->terms();
    if (!open) continue;
    found.repair = true;
    found.settled.Add(Decoded(shard->settled()));
    if (slowest_shard <= found.round) found.needed.Add(Decoded(shard->sole_senders()));
  }
  for (const proto::Position* veteran : veterans) {
    found.owes_catch_up |= veteran->owes_catch_up();
    found.fits_veterans &= veteran->rounds() <= slowest_shard && !(reloaded && has_begun(veteran));
    if (veteran->rounds() == found.round) found.needed.Add(Decoded(veteran->sole_senders()));
    if (!has_begun(veteran)) continue;
    found.repair = true;
    found.terms = veteran->terms();
  }
  if (!found.repair) found.needed.clear();
  found.unsummed = found.repair && slowest_shard <= found.round;
  return found;
}

}  // namespace banyan::scheduler
