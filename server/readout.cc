#include "server/readout.h"

#include <utility>

#include "base/status.h"
#include "net/wire/update.h"

namespace banyan {

Readout::Readout(BlockStore& store, const IndexSet& tensors, Frame last, Send send)
    : store_(&store), last_(std::move(last)), send_(std::move(send)) {
  const ChunkSchedule all(store.model(), store.blocks(), ChunkSizes::Fixed(kMiB));
  for (ChunkId id = 0; id < all.size(); ++id) {
    if (all[id].shard == store.shard() && tensors.Contains(all[id].tensor))
      pieces_.push_back(all[id]);
  }
}

absl::StatusOr<bool> Readout::Advance(TurnBudget& budget, BufferPool& pool) {
  for (; next_ < pieces_.size(); ++next_) {
    if (budget.spent()) return false;
    const Chunk& piece = pieces_[next_];
    BANYAN_ASSIGN_OR_RETURN(const Payload value, store_->Value(piece));
    budget.Spend(value.size());
    send_(UpdateOf(UpdateKind::kValue,
                   piece.offset * ElementSize(store_->model().tensors[piece.tensor].type),
                   piece.tensor, pool.Copy(value.view())));
  }
  send_(std::move(last_));
  return true;
}

}  // namespace banyan
