#include "server/move.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace banyan::server {

Move::~Move() {
  for (const net::TransferId& transfer : transfers_) engine_.Abandon(transfer);
}

net::TransferId Move::JoinTransferTo(uint32_t shard) {
  return transfers_.emplace_back(job_, net::Purpose::kMove, shard);
}

void Move::Gather(std::unique_ptr<BlockStore> store, const net::IndexSet& sources) {
  JoinTransferTo(store->shard());
  gathered_ = {.store = std::move(store), .rounds = UINT64_MAX, .seeded = true};
  for (uint32_t source = 0; source < net::kMaxShards; ++source) {
    if (sources.Contains(source)) intakes_.try_emplace(source, *gathered_.store);
  }
}

absl::Status Move::Scatter(const proto::Scatter& order, Replica& replica) {
  const std::vector<model::Block> blocks = model::LayOutBlocks(replica.model(), order.shares());
  own_source_ = replica.store().shard();
  for (const proto::Scatter::Stream& stream : order.streams()) {
    const Recipient to{blocks, {stream.shard(), static_cast<uint32_t>(order.shares_size())}};
    if (stream.opening().empty()) {
      replica.SendStateTo(to, [&](net::Frame update) { staying_.Push(std::move(update)); });
      continue;
    }
    const net::TreeKey key{JoinTransferTo(stream.shard()), epoch_, own_source_};
    BANYAN_RETURN_IF_ERROR(engine_.OpenRoot(stream.opening()));
    replica.SendStateTo(to, [&](net::Frame update) { engine_.Submit(key, std::move(update)); });
  }
  return absl::OkStatus();
}

std::optional<net::Closure> Move::OnTreeOpened(const net::TreePart& part) {
  if (part.key.epoch == epoch_ && std::ranges::count(transfers_, part.key.transfer) > 0)
    return std::nullopt;
  return net::Closure::Broken("it has no part in that move");
}

void Move::OnTreeClosed(const net::TreeKey& /*stream*/, const net::Closure& closure) {
  if (!closure.done()) on_broken_(closure.message);
}

// A wrong frame ends only the move.
absl::Status Move::OnTreeFrame(const net::TreeKey& stream, net::Frame frame) {
  if (const absl::Status status = Take(stream.root, frame); !status.ok())
    on_broken_(status.message());
  return absl::OkStatus();
}

absl::Status Move::Take(uint32_t source, const net::Frame& update) {
  const auto intake = intakes_.find(source);
  if (intake == intakes_.end() || update.header.type != net::FrameType::kData)
    return net::ProtocolError("state came from a shard that has none for this one");
  if (net::UpdateKind{update.header.kind} != net::UpdateKind::kWhole)
    return intake->second.Take(update, engine_.budget());
  gathered_.rounds = std::min(gathered_.rounds, update.header.position);
  if (!gathered_.progress.Decode(update.payload.view()))
    return net::ProtocolError("a state lacks its progress");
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

}  // namespace banyan::server
