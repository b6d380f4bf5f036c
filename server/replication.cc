#include "server/replication.h"

#include <utility>

#include "base/status.h"

namespace banyan {
namespace {

// Beyond this, a standby applies its updates at once, which keeps it from reading more.
constexpr uint64_t kMaxArrivedBytes = 16 * kMiB;

absl::Status NotOfReplication() {
  return ProtocolError("a frame of a round came between a shard and its standby");
}

}  // namespace

std::optional<Closure> ReplicationEnd::OnTreeOpened(const TreePart& part) {
  if (part.key == stream_) return std::nullopt;
  return Closure::Broken("it no longer stands by for that shard");
}

void ReplicationEnd::OnTreeClosed(const TreeKey& tree, const Closure& closure) {
  broken_ |= closure.reason != Closure::Reason::kJobOver;
  on_closed_(tree, closure);
}

void ReplicationSender::Send(Frame update) {
  ++sent_;
  engine().Submit(stream(), std::move(update));
}

absl::Status ReplicationSender::OnTreeFrame(const TreeKey& /*tree*/, Frame frame) {
  if (frame.header.type != FrameType::kAck) return NotOfReplication();
  applied_ = frame.header.position;
  if (copying() && applied_ == sent_) std::exchange(on_copied_, nullptr)();
  return absl::OkStatus();
}

absl::Status ReplicationReceiver::OnTreeFrame(const TreeKey& /*tree*/, Frame frame) {
  if (frame.header.type != FrameType::kData) return NotOfReplication();
  arrived_bytes_ += frame.payload.size();
  arrivals_.Push(std::move(frame));
  return ApplyArrivals();
}

absl::Status ReplicationReceiver::ApplyArrivals() {
  while (!arrivals_.empty() && (arrived_bytes_ > kMaxArrivedBytes ||
                                (!engine().budget().spent() && !replica_.stepping()))) {
    const Frame update = arrivals_.Pop();
    arrived_bytes_ -= update.payload.size();
    BANYAN_RETURN_IF_ERROR(Apply(update));
  }
  return absl::OkStatus();
}

absl::Status ReplicationReceiver::Apply(const Frame& update) {
  const auto kind = UpdateKind{update.header.kind};
  BANYAN_RETURN_IF_ERROR(replica_.Apply(update));
  if (kind == UpdateKind::kWhole) on_whole_();
  if (kind != UpdateKind::kComplete) {
    ++*applied_;
    return absl::OkStatus();
  }
  // A GPU must be done with one round before the next can begin.
  return replica_.AfterUpdates([applied = applied_] {
    ++*applied;
    return absl::OkStatus();
  });
}

void ReplicationReceiver::Acknowledge() {
  if (!replica_.writing() && std::exchange(acknowledged_, *applied_) != *applied_)
    engine().Submit(stream(), {{.type = FrameType::kAck, .position = *applied_}});
}

}  // namespace banyan
