#include "server/move.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace banyan {

Move::~Move() {
  for (const TransferId& transfer : transfers_) engine_.Abandon(transfer);
}

TransferId Move::JoinTransferTo(uint32_t shard) {
  return transfers_.emplace_back(job_, Purpose::kMove, shard);
}

void Move::Gather(std::unique_ptr<BlockStore> store, const IndexSet& sources) {
  JoinTransferTo(store->shard());
  gathered_ = {.store = std::move(store), .rounds = UINT64_MAX, .seeded = true};
  for (uint32_t source = 0; source < kMaxShards; ++source) {
    if (sources.Contains(source)) intakes_.try_emplace(source, *gathered_.store);
  }
}

absl::Status Move::Scatter(const proto::Scatter& order, Replica& replica) {
  const std::vector<Block> blocks = LayOutBlocks(replica.model(), order.shares());
  own_source_ = replica.store().shard();
  for (const proto::Scatter::Stream& stream : order.streams()) {
    const Recipient to{blocks, {stream.shard(), static_cast<uint32_t>(order.shares_size())}};
    if (stream.opening().empty()) {
      replica.Recount(to, [&](Frame update) { staying_.Push(std::move(update)); });
      continue;
    }
    const TreeKey key{JoinTransferTo(stream.shard()), epoch_, own_source_};
    BANYAN_RETURN_IF_ERROR(engine_.OpenRoot(stream.opening()));
    replica.Recount(to, [&](Frame update) { engine_.Submit(key, std::move(update)); });
  }
  return absl::OkStatus();
}

std::optional<Closure> Move::OnTreeOpened(const TreePart& part) {
  if (part.key.epoch == epoch_ && std::ranges::count(transfers_, part.key.transfer) > 0)
    return std::nullopt;
  return Closure::Broken("it has no part in that move");
}

void Move::OnTreeClosed(const TreeKey& /*stream*/, const Closure& closure) {
  if (!closure.done()) on_broken_(closure.message);
}

// A wrong frame ends only the move.
absl::Status Move::OnTreeFrame(const TreeKey& stream, Frame frame) {
  if (const absl::Status status = Take(stream.root, frame); !status.ok())
    on_broken_(status.message());
  return absl::OkStatus();
}

absl::Status Move::Take(uint32_t source, const Frame& update) {
  const auto intake = intakes_.find(source);
  if (intake == intakes_.end() || update.header.type != FrameType::kData)
    return ProtocolError("state came from a shard that has none for this one");
  if (UpdateKind{update.header.kind} != UpdateKind::kWhole)
    return intake->second.Take(update, engine_.budget());
  gathered_.rounds = std::min(gathered_.rounds, update.header.position);
  if (!gathered_.progress.Decode(update.payload.view()))
    return ProtocolError("a state lacks its progress");
  intakes_.erase(intake);
  return absl::OkStatus();
}

absl::Status Move::Advance() {
  while (!staying_.empty() && !engine_.budget().spent())
    BANYAN_RETURN_IF_ERROR(Take(own_source_, staying_.Pop()));
  return absl::OkStatus();
}

std::optional<Replica::Setup> Move::TakeGathered() {
  if (gathered_.store == nullptr || !intakes_.empty()) return std::nullopt;
  return std::exchange(gathered_, {});
}

}  // namespace banyan
