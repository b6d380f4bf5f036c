#include "server/replication.h"

#include <utility>

#include "base/status.h"

namespace banyan::server {
namespace {

// Beyond this, a standby applies its updates at once, which keeps it from reading more.
constexpr uint64_t kMaxArrivedBytes = 16 * kMiB;

absl::Status NotOfReplication() {
  return net::ProtocolError("a frame of a round came between a shard and its standby");
}

}  // namespace

std::optional<net::Closure> ReplicationEnd::OnTreeOpened(const net::TreePart& part) {
  if (part.key == stream_) return std::nullopt;
  return net::Closure::Broken("it no longer stands by for that shard");
}

void ReplicationEnd::OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) {
  broken_ |= closure.reason != net::Closure::Reason::kJobOver;
  on_closed_(tree, closure);
}

void ReplicationSender::Send(net::Frame update) {
  ++sent_;
  engine().Submit(stream(), std::move(update));
}

absl::Status ReplicationSender::OnTreeFrame(const net::TreeKey& /*tree*/, net::Frame frame) {
  if (frame.header.type != net::FrameType::kAck) return NotOfReplication();
  applied_ = frame.header.position;
  if (copying() && applied_ == sent_) std::exchange(on_copied_, nullptr)();
  return absl::OkStatus();
}

absl::Status ReplicationReceiver::OnTreeFrame(const net::TreeKey& /*tree*/, net::Frame frame) {
  if (frame.header.type != net::FrameType::kData) return NotOfReplication();
  arrived_bytes_ += frame.payload.size();
  arrivals_.Push(std::move(frame));
  return ApplyArrivals();
}

absl::Status ReplicationReceiver::ApplyArrivals() {
  while (!arrivals_.empty() && (arrived_bytes_ > kMaxArrivedBytes ||
                                (!engine().budget().spent() && !replica_.stepping()))) {
    const net::Frame update = arrivals_.Pop();
    arrived_bytes_ -= update.payload.size();
    BANYAN_RETURN_IF_ERROR(Apply(update));
  }
  return absl::OkStatus();
}

absl::Status ReplicationReceiver::Apply(const net::Frame& update) {
  const auto kind = net::UpdateKind{update.header.kind};
  BANYAN_RETURN_IF_ERROR(replica_.Apply(update));
  if (kind == net::UpdateKind::kWhole) on_whole_();
  if (kind != net::UpdateKind::kComplete) {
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
    engine().Submit(stream(), {{.type = net::FrameType::kAck, .position = *applied_}});
}

}  // namespace banyan::server
