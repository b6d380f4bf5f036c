#include "server/fetch_server.h"

#include "base/status.h"

namespace banyan::server {

absl::Status FetchServer::Serve(const net::TreeKey& stream, std::string_view opening,
                                const net::IndexSet& tensors) {
  BANYAN_RETURN_IF_ERROR(engine_.OpenRoot(opening));
  const BlockStore& store = replica_.store();
  const bool whole = replica_.IsAt(replica_.rounds()) && replica_.idle();
  Readout readout{
      stream, net::UpdateOf(net::UpdateKind::kFetched, whole ? replica_.rounds() : net::kInMidRound,
                            store.shards(), engine_.pool().Copy(replica_.attendance()))};
  const model::ChunkSchedule all(store.model(), store.blocks(), model::ChunkSizes::Fixed(kMiB));
  for (model::ChunkId id = 0; whole && id < all.size(); ++id) {
    if (all[id].shard == store.shard() && tensors.Contains(all[id].tensor))
      readout.pieces.push_back(all[id]);
  }
  readouts_.push_back(std::move(readout));
  return absl::OkStatus();
}

absl::Status FetchServer::Advance() {
  for (; busy(); readouts_.pop_front()) {
    auto& [stream, last, pieces, next] = readouts_.front();
    for (; next < pieces.size(); ++next) {
      if (engine_.budget().spent()) return absl::OkStatus();
      const model::Chunk& piece = pieces[next];
      BANYAN_ASSIGN_OR_RETURN(const memory::Payload value, replica_.store().Value(piece));
      engine_.budget().Spend(value.size());
      const uint64_t offset =
          piece.offset * kernels::ElementSize(replica_.model().tensors[piece.tensor].type);
      engine_.Submit(stream, net::UpdateOf(net::UpdateKind::kValue, offset, piece.tensor,
                                           engine_.pool().Copy(value.view())));
    }
    engine_.Submit(stream, std::move(last));
  }
  return absl::OkStatus();
}

std::optional<net::Closure> FetchServer::OnTreeOpened(const net::TreePart& part) {
  if (part.is_root()) return std::nullopt;
  return net::Closure::Broken("a shard fetches nothing");
}

void FetchServer::OnTreeClosed(const net::TreeKey& tree, const net::Closure& /*closure*/) {
  std::erase_if(readouts_, [&](const Readout& readout) { return readout.stream == tree; });
}

}  // namespace banyan::server
