#include "net/transport/rdma_line.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace banyan::net {

RdmaLine::Channels RdmaLine::Dial(RdmaNetwork& cards, std::shared_ptr<Channel> socket,
                                  const std::vector<RdmaRail>& rails, absl::Duration timeout) {
  Channels channels;
  std::vector<std::string_view> far_ports;
  for (const RdmaRail& rail : rails) {
    std::shared_ptr<RdmaEnd> end = AddEnd(cards, rail.from, true);
    if (end == nullptr) continue;
    channels.push_back(std::move(end));
    far_ports.push_back(rail.to);
  }
  flow_ = std::make_shared<Flow>(context_, *this, std::move(socket), Handshake::Side::kDialer);
  Send({{.type = FrameType::kLine}, {}, context_.pool.Copy(absl::StrJoin(far_ports, " "))});
  // The flow times out before the queue pairs give up, so that they give its cause.
  flow_->Start(timeout * 0.9);
  return channels;
}

RdmaLine::Channels RdmaLine::Accept(RdmaNetwork* cards, Flow& flow, const Frame& request) {
  flow_ = flow.shared_from_this();
  flow.set_owner(*this);
  Channels channels;
  const std::vector<std::string_view> ports =
      absl::StrSplit(request.payload.view(), absl::MaxSplits(' ', 2 * kMaxFlows - 1));
  // The line stays open until all have been answered.
  ++open_ends_;
  for (const std::string_view port : ports) {
    if (std::shared_ptr<RdmaEnd> end = cards != nullptr ? AddEnd(*cards, port, false) : nullptr) {
      channels.push_back(std::move(end));
      continue;
    }
    ends_.emplace_back();
    ++open_ends_;
    Say(ends_.size() - 1, RailWord::kHangUp, "it has no RDMA port " + Quoted(port));
  }
  if (--open_ends_ == 0) flow_->Close();
  return channels;
}

std::shared_ptr<RdmaEnd> RdmaLine::AddEnd(RdmaNetwork& cards, std::string_view port, bool dialed) {
  std::shared_ptr<RdmaEnd> end = cards.OpenEnd(
      port, dialed,
      [weak = weak_from_this(), index = ends_.size()](RailWord word, std::string_view body) {
        if (const std::shared_ptr<RdmaLine> line = weak.lock()) line->Say(index, word, body);
      });
  if (end == nullptr) return nullptr;
  ends_.push_back(end);
  ++open_ends_;
  return end;
}

void RdmaLine::Say(uint32_t index, RailWord word, std::string_view body) {
  Send({{.type = FrameType::kRail, .value = index, .kind = static_cast<uint16_t>(word)},
        {},
        body.empty() ? memory::Payload() : context_.pool.Copy(body)});
  if (word != RailWord::kHangUp || --open_ends_ > 0) return;
  if (flow_->open()) return flow_->Close();
  Drop();
  on_gone_(*this);
}

void RdmaLine::Send(Frame frame) {
  if (!flow_->authenticated()) return unsent_.push_back(std::move(frame));
  if (!flow_->open()) return;
  flow_->Send(std::move(frame));
  flow_->Flush();
}

void RdmaLine::Drop() {
  unsent_.clear();
  flow_->Drop();
}

void RdmaLine::OnAuthenticated(Flow& flow) {
  for (Frame& frame : std::exchange(unsent_, {})) flow.Send(std::move(frame));
}

memory::Payload RdmaLine::Place(const FrameHeader& header) {
  return context_.pool.Take(header.payload_bytes);
}

absl::Status RdmaLine::Take(Flow& /*flow*/, Frame frame) {
  if (frame.header.type != FrameType::kRail || frame.header.value >= ends_.size() ||
      frame.header.kind > static_cast<uint16_t>(RailWord::kHangUp))
    return ProtocolError("a line carried something else than its queue pairs' words");
  const std::shared_ptr<RdmaLine> alive = shared_from_this();
  if (const std::shared_ptr<RdmaEnd> end = ends_[frame.header.value].lock())
    end->Hear(static_cast<RailWord>(frame.header.kind), frame.payload.view());
  return absl::OkStatus();
}

void RdmaLine::OnEnded(Flow& /*flow*/, const absl::Status& cause) {
  const std::shared_ptr<RdmaLine> alive = shared_from_this();
  // Once the peer has answered, a reset says no more than that it has gone.
  const absl::Status told =
      flow_->authenticated() && absl::IsUnavailable(cause) ? PeerClosed() : cause;
  for (const std::weak_ptr<RdmaEnd>& each : ends_) {
    if (const std::shared_ptr<RdmaEnd> end = each.lock()) end->OnLineEnded(told);
  }
  on_gone_(*this);
}

}  // namespace banyan::net
