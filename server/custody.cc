#include "server/custody.h"

#include <utility>

#include "base/status.h"

namespace banyan {

void Custody::Describe(proto::Position& position) const {
  replica_.Describe(position);
  position.set_since(since_);
  if (stream_ && !follows_ && !broken_) position.set_standby_since(stream_->epoch);
}

absl::Status Custody::Apply(const Frame& update) {
  if (stream_) SendUpdate(update);
  return replica_.Apply(update);
}

void Custody::SendUpdate(Frame update) {
  ++updates_;
  if (stream_) board_.Submit(*stream_, std::move(update));
}

absl::Status Custody::AddStandby(const TreeKey& stream, std::function<void()> then) {
  stream_ = stream;
  on_copied_ = std::move(then);
  return replica_.AfterGathering([this, stream] {
    const BlockStore& store = replica_.store();
    const Recipient twin{store.blocks(), {store.shard(), static_cast<uint32_t>(store.shards())}};
    if (stream_ == stream)
      replica_.Recount(twin, [this](Frame update) { SendUpdate(std::move(update)); });
    return absl::OkStatus();
  });
}

void Custody::Follow(const TreeKey& stream) {
  stream_ = stream;
  follows_ = true;
}

absl::Status Custody::OnStreamFrame(const Frame& frame) {
  if (frame.header.type != (follows_ ? FrameType::kUpdate : FrameType::kFollowed)) {
    return ProtocolError("a frame of a round came between a shard and its standby");
  }
  if (!follows_) {
    followed_ = frame.header.round;
    if (copying() && followed_ == updates_) std::exchange(on_copied_, nullptr)();
    return absl::OkStatus();
  }
  const auto kind = UpdateKind{frame.header.kind};
  BANYAN_RETURN_IF_ERROR(replica_.Apply(frame));
  if (kind == UpdateKind::kWhole && stream_) since_ = stream_->epoch;
  if (kind != UpdateKind::kComplete) {
    ++followed_;
    return absl::OkStatus();
  }
  // A GPU must be done with one round before the next can begin.
  return replica_.AfterUpdates([this] {
    ++followed_;
    return absl::OkStatus();
  });
}

void Custody::CutStream() {
  if (stream_) board_.Abandon(stream_->job);
  stream_.reset();
  follows_ = broken_ = false;
  updates_ = followed_ = acknowledged_ = 0;
  on_copied_ = nullptr;
}

absl::StatusOr<absl::Time> Custody::Advance(absl::Time now) {
  absl::StatusOr<absl::Time> wake = replica_.Advance(now);
  if (follows_ && stream_ && !replica_.writing() &&
      std::exchange(acknowledged_, followed_) != followed_) {
    board_.Submit(*stream_, {{.type = FrameType::kFollowed, .round = followed_}});
  }
  return wake;
}

}  // namespace banyan
