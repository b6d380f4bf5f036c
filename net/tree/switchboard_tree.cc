#include "net/tree/switchboard_tree.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace banyan {

Switchboard::Tree::Tree(Switchboard& board, uint64_t serial, TreePart tree_part)
    : age(serial),
      part(std::move(tree_part)),
      node(part, board.pool_, board.encoder_, *this),
      board_(board) {}

void Switchboard::Tree::OpenCasts() {
  for (uint32_t index = 0; index < part.casts.size() && !closing; ++index) {
    Junction& junction = junctions_.emplace_back(
        Junction::Setup{part, node, *this, board_.pool_, board_.counters_.casts}, index);
    if (const absl::Status status = junction.Open(board_.means_, board_.key_); !status.ok())
      OnUnusable(status);
  }
}

Junction* Switchboard::Tree::JunctionAt(Port port) {
  if (junctions_.empty()) return nullptr;
  if (port == kParentPort) return part.casts.front().starts_here() ? nullptr : &junctions_.front();
  const std::optional<uint32_t>& cast = part.children[port - 1].cast;
  return cast ? &junctions_[*cast] : nullptr;
}

void Switchboard::Tree::Emit(Port port, Frame frame) {
  if (port == node.home_port()) return board_.home_.OnTreeFrame(part.key, std::move(frame));
  Junction* junction = JunctionAt(port);
  if (junction == nullptr || !junction->Diverts(port, frame))
    return SendOnStream(port, std::move(frame));
  if (frame.follows_chunks()) board_.counters_.CountSent(frame);
  junction->Divert(std::move(frame));
}

absl::Status Switchboard::Tree::Receive(Port port, Frame frame) {
  Junction* junction = JunctionAt(port);
  if (junction != nullptr && junction->Takes(port, frame)) return junction->Receive(port, frame);
  return node.Receive(port, std::move(frame));
}

absl::StatusOr<bool> Switchboard::Tree::TakeCastFrames() {
  bool any = false;
  for (Junction* junction = JunctionAt(kParentPort); junction != nullptr && !closing; any = true) {
    std::optional<Frame> frame = junction->TakeFrame();
    if (!frame) break;
    board_.counters_.CountReceived(*frame);
    BANYAN_RETURN_IF_ERROR(node.Receive(kParentPort, *std::move(frame)));
  }
  return any;
}

absl::StatusOr<absl::Time> Switchboard::Tree::Pump(absl::Time now) {
  absl::Time wake;
  for (bool took = true; took && !closing;) {
    BANYAN_ASSIGN_OR_RETURN(wake, node.Pump(now));
    BANYAN_ASSIGN_OR_RETURN(took, TakeCastFrames());
  }
  for (Junction& junction : junctions_) wake = std::min(wake, junction.Pump(now));
  return wake;
}

void Switchboard::Tree::SendOnStream(Port port, Frame frame) {
  if (const std::optional<StreamKey>& stream = streams[port])
    board_.Send(*stream, std::move(frame));
}

void Switchboard::Tree::OnCarried(Port port, uint64_t bytes) {
  if (const std::optional<StreamKey>& stream = streams[port])
    board_.connections_.AddCast(stream->first, bytes);
}

void Switchboard::Tree::OnUnusable(const absl::Status& cause) {
  if (closing) return;
  const absl::Status named =
      absl::UnavailableError(absl::StrCat(part.label, " cannot use datagrams: ", cause.message()));
  board_.home_.OnCastUnusable(part.key, named);
  board_.Close(*this, named);
}

absl::Status Switchboard::Tree::AtHop(Port port, const absl::Status& cause) const {
  if (port == kParentPort) {
    return WithContext(cause, absl::StrCat(part.label, " lost ", part.parent_label));
  }
  const TreePart::Child& child = part.children[port - 1];
  return WithContext(cause, absl::StrCat("no data can flow on the hop from ", part.label, " to ",
                                         child.label, " at ", child.target.address));
}

}  // namespace banyan
