#include "server/replicated_shard.h"

#include "base/status.h"
#include "net/engine/engines.h"

namespace banyan::server {

void ReplicatedShard::Describe(proto::Position& position) const {
  replica_.Describe(position);
  position.set_since(since_);
  const auto* const sender = std::get_if<ReplicationSender>(&replication_);
  if (sender != nullptr && !sender->broken()) position.set_standby_since(sender->stream().epoch);
}

absl::Status ReplicatedShard::Apply(const net::Frame& update) {
  Replicate(update);
  return replica_.Apply(update);
}

void ReplicatedShard::Replicate(const net::Frame& update) {
  if (auto* const sender = std::get_if<ReplicationSender>(&replication_)) sender->Send(update);
}

absl::Status ReplicatedShard::Alone(GpuOptimizer::Then then) {
  const net::Engines::Pause pause(engine_.all());
  return then();
}

uint64_t ReplicatedShard::updates() const {
  const auto* const sender = std::get_if<ReplicationSender>(&replication_);
  return sender != nullptr ? sender->sent() : 0;
}

uint64_t ReplicatedShard::followed() const {
  const auto* const sender = std::get_if<ReplicationSender>(&replication_);
  return sender != nullptr ? sender->applied() : UINT64_MAX;
}

bool ReplicatedShard::copying() const {
  const auto* const sender = std::get_if<ReplicationSender>(&replication_);
  return sender != nullptr && sender->copying();
}

const ReplicationEnd* ReplicatedShard::replication() const {
  if (const auto* const sender = std::get_if<ReplicationSender>(&replication_)) return sender;
  return std::get_if<ReplicationReceiver>(&replication_);
}

absl::Status ReplicatedShard::AddStandby(const net::TreeKey& stream, std::string_view opening,
                                         std::function<void()> then) {
  replication_.emplace<ReplicationSender>(engine_, stream, on_closed_, std::move(then));
  BANYAN_RETURN_IF_ERROR(engine_.OpenRoot(opening));
  return replica_.AfterGathering([this, stream] {
    const BlockStore& store = replica_.store();
    const Recipient twin{store.blocks(), {store.shard(), static_cast<uint32_t>(store.shards())}};
    auto* const sender = std::get_if<ReplicationSender>(&replication_);
    if (sender != nullptr && sender->stream() == stream)
      replica_.SendStateTo(twin, [sender](net::Frame update) { sender->Send(std::move(update)); });
    return absl::OkStatus();
  });
}

void ReplicatedShard::Follow(const net::TreeKey& stream) {
  replication_.emplace<ReplicationReceiver>(engine_, stream, on_closed_, replica_,
                                            [this, epoch = stream.epoch] { since_ = epoch; });
}

absl::StatusOr<absl::Time> ReplicatedShard::Advance(absl::Time now) {
  if (fetches_) BANYAN_RETURN_IF_ERROR(fetches_->Advance());
  BANYAN_ASSIGN_OR_RETURN(absl::Time wake, replica_.Advance(now));
  auto* const receiver = std::get_if<ReplicationReceiver>(&replication_);
  if (receiver == nullptr) return wake;
  if (receiver->has_arrivals()) {
    BANYAN_RETURN_IF_ERROR(receiver->ApplyArrivals());
    // Those updates may have given a GPU more to do.
    BANYAN_ASSIGN_OR_RETURN(wake, replica_.Advance(now));
  }
  receiver->Acknowledge();
  return wake;
}

}  // namespace banyan::server
