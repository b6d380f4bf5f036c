// An RdmaLine is the TCP flow beside a connection's queue pairs. It carries the messages by which
// their ends find each other, so a card needs no IP address, and nobody gets a queue pair without
// the token. It then stays open, since nothing else tells one end that the other has gone. It lives
// on the event loop's thread.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "net/rdma/rdma_network.h"
#include "net/transport/flow.h"
#include "net/wire/dial_target.h"

namespace banyan::net {

class RdmaLine final : public Flow::Owner, public std::enable_shared_from_this<RdmaLine> {
 public:
  using Channels = std::vector<std::shared_ptr<Channel>>;

  // `on_gone` may destroy the line.
  RdmaLine(Flow::Context& context, std::function<void(const RdmaLine&)> on_gone)
      : context_(context), on_gone_(std::move(on_gone)) {}

  // Returns a channel for each rail that starts at one of the cards.
  Channels Dial(RdmaNetwork& cards, std::shared_ptr<Channel> socket,
                const std::vector<RdmaRail>& rails, absl::Duration timeout);
  // Takes over an accepted flow that has sent `request`, a kLine frame. `cards` may be null.
  Channels Accept(RdmaNetwork* cards, Flow& flow, const Frame& request);
  // Closes at once, and tells nobody.
  void Drop();

 private:
  void OnAuthenticated(Flow& flow) override;
  memory::Payload Place(const FrameHeader& header) override;
  absl::Status Take(Flow& flow, Frame frame) override;
  void OnEnded(Flow& flow, const absl::Status& cause) override;

  // Adds nothing, and returns null, where the port is not open.
  std::shared_ptr<RdmaEnd> AddEnd(RdmaNetwork& cards, std::string_view port, bool dialed);
  void Say(uint32_t index, RailWord word, std::string_view body);
  void Send(Frame frame);

  Flow::Context& context_;
  const std::function<void(const RdmaLine&)> on_gone_;
  std::shared_ptr<Flow> flow_;
  std::vector<std::weak_ptr<RdmaEnd>> ends_;
  size_t open_ends_ = 0;
  std::vector<Frame> unsent_;  // Frames wait here for the handshake, two for each end at most.
};

}  // namespace banyan::net
