#include "server/readout.h"

#include <utility>

#include "base/status.h"
#include "net/wire/update.h"

namespace banyan::server {

Readout::Readout(BlockStore& store, const net::IndexSet& tensors, net::Frame last, Send send)
    : store_(&store), last_(std::move(last)), send_(std::move(send)) {
  const model::ChunkSchedule all(store.model(), store.blocks(), model::ChunkSizes::Fixed(kMiB));
  for (model::ChunkId id = 0; id < all.size(); ++id) {
    if (all[id].shard == store.shard() && tensors.Contains(all[id].tensor))
      pieces_.push_back(all[id]);
  }
}

absl::StatusOr<bool> Readout::Advance(TurnBudget& budget, memory::BufferPool& pool) {
  for (; next_ < pieces_.size(); ++next_) {
    if (budget.spent()) return false;
    const model::Chunk& piece = pieces_[next_];
    BANYAN_ASSIGN_OR_RETURN(const memory::Payload value, store_->Value(piece));
    budget.Spend(value.size());
    send_(net::UpdateOf(
        net::UpdateKind::kValue,
        piece.offset * kernels::ElementSize(store_->model().tensors[piece.tensor].type),
        piece.tensor, pool.Copy(value.view())));
  }
  send_(std::move(last_));
  return true;
}

}  // namespace banyan::server
