#include "net/engine/connection_table.h"

#include <algorithm>
#include <utility>

namespace banyan::net {
namespace {

constexpr int kWatchesInSilence = 6;

}  // namespace

ConnectionId ConnectionTable::To(const TreePart::Child& child, absl::Duration timeout) {
  const auto [known, added] = by_target_.try_emplace(child.target);
  if (added) {
    known->second = transport_.Dial(child.target, timeout);
    connections_[known->second] = {child.target, child.label};
  }
  return known->second;
}

bool ConnectionTable::OnHeard(ConnectionId id, const Frame& frame) {
  Connection& connection = connections_[id];
  connection.heard = true;
  if (frame.header.type == FrameType::kBeat) return false;
  const bool first = connection.dialed && connection.received_bytes == 0;
  connection.received_bytes += frame.wire_bytes();
  return first;
}

void ConnectionTable::Send(ConnectionId id, Frame frame) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  found->second.sent = true;
  found->second.sent_bytes += frame.wire_bytes();
  transport_.Send(id, std::move(frame));
}

void ConnectionTable::AddMulticast(ConnectionId id, uint64_t bytes) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  found->second.has_multicast = true;
  found->second.sent_bytes += bytes;
}

void ConnectionTable::AddStream(ConnectionId id, const std::string& peer) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  ++found->second.streams;
  if (found->second.peer.empty()) found->second.peer = peer;
}

// The dialer alone closes a connection, since only it knows that no opening is under way.
void ConnectionTable::RemoveStream(ConnectionId id) {
  const auto found = connections_.find(id);
  if (found == connections_.end() || --found->second.streams > 0 || !found->second.dialed) return;
  transport_.Close(id);
  Forget(id);
}

bool ConnectionTable::HasAnswered(ConnectionId id) const {
  const auto found = connections_.find(id);
  return found == connections_.end() || found->second.answered || found->second.heard;
}

void ConnectionTable::Forget(ConnectionId id) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  if (const std::optional<DialTarget>& target = found->second.dialed) by_target_.erase(*target);
  connections_.erase(found);
}

void ConnectionTable::Abort(ConnectionId id) {
  Forget(id);
  transport_.Abort(id);
}

void ConnectionTable::AbortIdle() {
  std::vector<ConnectionId> idle;
  for (const auto& [id, connection] : connections_) {
    if (connection.streams == 0) idle.push_back(id);
  }
  for (const ConnectionId id : idle) Abort(id);
}

std::vector<ConnectionId> ConnectionTable::Watch(absl::Time now) {
  std::vector<ConnectionId> silent;
  if (now < watch_at_) return silent;
  watch_at_ = now + longest_silence_ / kWatchesInSilence;
  for (auto& [id, connection] : connections_) {
    if (!std::exchange(connection.sent, false)) transport_.Send(id, {{.type = FrameType::kBeat}});
    const uint64_t progress = transport_.Progress(id);
    const bool moved = std::exchange(connection.progress, progress) != progress;
    if (std::exchange(connection.heard, false) || moved) {
      connection.answered = true;
      connection.silent_watches = 0;
    } else if (connection.answered && ++connection.silent_watches >= kWatchesInSilence) {
      // Until a peer has answered, the transport's own deadline for the handshake holds.
      silent.push_back(id);
    }
  }
  return silent;
}

std::vector<ConnectionTable::Hop> ConnectionTable::Hops() const {
  std::vector<Hop> hops;
  hops.reserve(by_target_.size());
  for (const auto& [target, id] : by_target_) {
    const Connection& each = connections_.at(id);
    hops.push_back({each.peer, transport_.CarrierOf(id), id, each.sent_bytes, each.received_bytes,
                    each.has_multicast});
  }
  std::ranges::sort(hops, {}, &Hop::to);
  return hops;
}

std::vector<ConnectionTable::Sent> ConnectionTable::AllSent() const {
  std::vector<Sent> all;
  for (const auto& [id, each] : connections_) {
    if (!each.peer.empty()) all.push_back({each.peer, id, each.sent_bytes});
  }
  return all;
}

}  // namespace banyan::net
