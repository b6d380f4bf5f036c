#include "net/engine/engine_tree.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "net/engine/engines.h"

namespace banyan::net {

Engine::Tree::Tree(Engine& engine, uint64_t serial, TreePart tree_part)
    : age(serial),
      part(std::move(tree_part)),
      node(part, engine.pool_, engine.encoder_, *this),
      engine_(engine) {}

void Engine::Tree::OpenMulticasts() {
  for (uint32_t index = 0; index < part.multicasts.size() && !closing; ++index) {
    Junction& junction = junctions_.emplace_back(
        Junction::Setup{part, node, *this, engine_.pool_, engine_.counters_.multicasts}, index);
    if (const absl::Status status = junction.Open(engine_.context_.multicasts, engine_.key_);
        !status.ok())
      OnUnusable(status);
  }
}

Junction* Engine::Tree::JunctionAt(Port port) {
  if (junctions_.empty()) return nullptr;
  if (port == kParentPort)
    return part.multicasts.front().starts_here() ? nullptr : &junctions_.front();
  const std::optional<uint32_t>& multicast = part.children[port - 1].multicast;
  return multicast ? &junctions_[*multicast] : nullptr;
}

FrameSink* Engine::Tree::sink() const {
  if (client == nullptr || engine_.all_.muted()) return nullptr;
  StripeClient* const stripes = engine_.stripe_client_;
  if (stripes != nullptr && stripes->purpose() == part.key.transfer.purpose) return stripes;
  return engine_.is_home() ? client : nullptr;
}

// The home engine's clients defer chunks for work of their own, and the others for a task.
absl::Time Engine::Tree::ClientReadyAt(absl::Time now) {
  const bool defers = sink() != nullptr && sink()->DefersChunks();
  if (defers && !engine_.is_home()) {
    engine_.defers_ = true;
    return absl::InfiniteFuture();
  }
  return defers || engine_.budget().spent() ? now + absl::Nanoseconds(1) : now;
}

void Engine::Tree::OnLagging(Port port) {
  engine_.Report([key = part.key, child = part.children[port - 1]](EngineObserver& observer) {
    observer.OnHopSlow(key, child);
  });
}

void Engine::Tree::Emit(Port port, Frame frame) {
  if (port == node.client_port()) {
    FrameSink* const taker = sink();
    if (taker == nullptr) return;
    absl::Status status = taker->OnTreeFrame(part.key, std::move(frame));
    if (!status.ok()) engine_.all_.Fail(engine_, std::move(status));
    return;
  }
  Junction* junction = JunctionAt(port);
  if (junction == nullptr || !junction->Diverts(port, frame))
    return SendOnStream(port, std::move(frame));
  if (frame.follows_chunks()) engine_.counters_.CountSent(frame);
  junction->Divert(std::move(frame));
}

absl::Status Engine::Tree::Receive(Port port, Frame frame) {
  Junction* junction = JunctionAt(port);
  if (junction != nullptr && junction->Takes(port, frame)) return junction->Receive(port, frame);
  return node.Receive(port, std::move(frame));
}

absl::StatusOr<bool> Engine::Tree::TakeMulticastFrames() {
  bool any = false;
  for (Junction* junction = JunctionAt(kParentPort); junction != nullptr && !closing; any = true) {
    std::optional<Frame> frame = junction->TakeFrame();
    if (!frame) break;
    engine_.counters_.CountReceived(*frame);
    BANYAN_RETURN_IF_ERROR(node.Receive(kParentPort, *std::move(frame)));
  }
  return any;
}

absl::StatusOr<absl::Time> Engine::Tree::Pump(absl::Time now) {
  absl::Time wake;
  for (bool took = true; took && !closing;) {
    BANYAN_ASSIGN_OR_RETURN(wake, node.Pump(now));
    BANYAN_ASSIGN_OR_RETURN(took, TakeMulticastFrames());
  }
  for (Junction& junction : junctions_) wake = std::min(wake, junction.Pump(now));
  return wake;
}

void Engine::Tree::SendOnStream(Port port, Frame frame) {
  if (const std::optional<StreamKey>& stream = streams[port])
    engine_.Send(*stream, std::move(frame));
}

void Engine::Tree::OnCarried(Port port, uint64_t bytes) {
  if (const std::optional<StreamKey>& stream = streams[port])
    engine_.connections_.AddMulticast(stream->first, bytes);
}

void Engine::Tree::OnUnusable(const absl::Status& cause) {
  if (closing) return;
  const Closure named =
      Closure::Broken(absl::StrCat(part.label, " cannot use datagrams: ", cause.message()));
  engine_.Report([key = part.key, why = named.message](EngineObserver& observer) {
    observer.OnMulticastUnusable(key, why);
  });
  engine_.Close(*this, named);
}

Closure Engine::Tree::AtHop(Port port, const absl::Status& cause) const {
  if (port == kParentPort)
    return Closure::For(WithContext(cause, absl::StrCat(part.label, " lost ", part.parent_label)));
  const TreePart::Child& child = part.children[port - 1];
  return Closure::For(
      WithContext(cause, absl::StrCat("no data can flow on the hop from ", part.label, " to ",
                                      child.label, " at ", child.target.address)));
}

}  // namespace banyan::net
