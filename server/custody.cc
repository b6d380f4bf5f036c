#include "server/custody.h"

#include <utility>

#include "base/status.h"

namespace banyan {
namespace {

// Beyond this, a standby applies its updates at once, which keeps it from reading more.
constexpr uint64_t kMostArrivedBytes = 16 * kMiB;

}  // namespace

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

void Custody::Tell(const IndexSet& tensors, const TreeKey& stream) {
  const auto send = [this, stream](Frame update) { board_.Submit(stream, std::move(update)); };
  readouts_.emplace_back(stream, replica_.Read(tensors, send));
}

void Custody::StopTelling(const TreeKey& stream) {
  std::erase_if(readouts_, [&](const auto& readout) { return readout.first == stream; });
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
  arrivals_.Push(frame);
  arrived_bytes_ += frame.payload.size();
  return ApplyArrivals();
}

absl::Status Custody::ApplyArrivals() {
  while (!arrivals_.empty() && (arrived_bytes_ > kMostArrivedBytes ||
                                (!board_.budget().spent() && !replica_.stepping()))) {
    const Frame update = arrivals_.Pop();
    arrived_bytes_ -= update.payload.size();
    BANYAN_RETURN_IF_ERROR(ApplyArrival(update));
  }
  return absl::OkStatus();
}

absl::Status Custody::ApplyArrival(const Frame& update) {
  const auto kind = UpdateKind{update.header.kind};
  BANYAN_RETURN_IF_ERROR(replica_.Apply(update));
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
  updates_ = followed_ = acknowledged_ = arrived_bytes_ = 0;
  arrivals_.Clear();
  on_copied_ = nullptr;
}

absl::StatusOr<absl::Time> Custody::Advance(absl::Time now) {
  while (telling()) {
    Readout& readout = readouts_.front().second;
    BANYAN_ASSIGN_OR_RETURN(const bool ended, readout.Advance(board_.budget(), pool_));
    if (!ended) break;
    readouts_.pop_front();
  }
  BANYAN_ASSIGN_OR_RETURN(absl::Time wake, replica_.Advance(now));
  if (!arrivals_.empty()) {
    BANYAN_RETURN_IF_ERROR(ApplyArrivals());
    // Those may have given a GPU more to do.
    BANYAN_ASSIGN_OR_RETURN(wake, replica_.Advance(now));
  }
  if (follows_ && stream_ && !replica_.writing() &&
      std::exchange(acknowledged_, followed_) != followed_) {
    board_.Submit(*stream_, {{.type = FrameType::kFollowed, .round = followed_}});
  }
  return wake;
}

}  // namespace banyan
