// A Connection of a NetworkTransport carries frames in order, over one flow or several. Each frame
// takes the flow with the least backlog, so traffic shifts toward the network paths that drain
// faster, and a flow that has lagged far behind the others is avoided for a while. The transport
// owns it, on the event loop's thread.
#pragma once

#include <asio/steady_timer.hpp>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "memory/ring_queue.h"
#include "net/transport/flow.h"
#include "net/transport/transport.h"

namespace banyan::net {

class Connection final : public Flow::Owner, public std::enable_shared_from_this<Connection> {
 public:
  struct Terms {
    ConnectionId id{};
    std::string name;  // The name is random. The acceptor gathers a connection's flows by it.
    uint32_t flows = 1;
    bool dialed = false;
  };

  // An Attempt is one way to reach the peer.
  struct Attempt {
    Carrier carrier;
    std::string peer;  // This names the peer in warnings.
    // Queue pairs come in twos, the first for the dialer's frames and the second for the
    // acceptor's. A card sends in order, so on a single one, the grants and bindings that one
    // direction needs would wait behind the other's writes, and the two would take turns.
    std::vector<std::shared_ptr<Channel>> channels;
    absl::Duration timeout;
    // This gives the next attempt, for when none of the channels opens. It may be empty.
    std::function<Attempt(const absl::Status&)> fall_back;
    bool has_rails = false;  // The channels may take different cards.
  };

  // `on_gone` may destroy the connection, unless a call is under way.
  Connection(Flow::Context& context, Transport::Observer& observer, Terms terms,
             std::function<void(const Terms&)> on_gone);

  void Dial(Attempt attempt);
  const Carrier& carrier() const { return attempt_.carrier; }
  // Takes over an accepted flow that has named this connection.
  absl::Status Join(Flow& flow, bool for_dialer);

  // Queues the frame. Returns true where the connection now needs a Flush and did not before.
  bool Send(Frame frame);
  void Flush();
  // Every flow must reach the memory.
  bool Reaches(const memory::Payload& memory) const;

  uint64_t Progress() const;
  // Looks at what its flows have delivered. Returns whether it should be called again, even if
  // nothing more is sent.
  bool Sample(absl::Time now);
  bool has_unsampled_chunks() const { return unsampled_bytes_ > OutflowMeter::kSlackBytes; }
  Outflow outflow() const;
  void Close();
  // Closes at once, lets go of every payload, and tells only `on_gone`.
  void Drop();

 private:
  // A connection goes through these states in order, and may skip any.
  enum class State {
    kDialing,  // No flow has opened yet.
    kOpen,
    kBreaking,  // A flow that may have carried frames has ended, and the others are draining.
    kClosing,   // The observer hears no more of the connection.
  };
  struct FlowState {
    std::shared_ptr<Flow> flow;
    bool for_peer = false;           // This side sends on the flow only for lack of another.
    memory::RingQueue<Frame> early;  // These frames wait for an earlier one on another flow.
  };

  void OnAuthenticated(Flow& flow) override;
  memory::Payload Place(const FrameHeader& header) override;
  absl::Status Take(Flow& flow, Frame frame) override;
  void OnEnded(Flow& flow, const absl::Status& cause) override;

  bool is_rdma() const { return carrier().kind == Carrier::Kind::kRdma; }
  FlowState& StateOf(const Flow& flow);
  void WarnOfIdleRails();
  Flow* LeastBusy() const;
  void DeliverInOrder();
  // Acknowledges at a round's end, when the peer's caller may be waiting for its lent pages.
  void Acknowledge(const Flow* except);
  void Break(const absl::Status& cause);

  Flow::Context& context_;
  Transport::Observer& observer_;
  Terms terms_;
  Attempt attempt_;
  const std::function<void(const Terms&)> on_gone_;
  std::vector<FlowState> flows_;
  memory::RingQueue<Frame> unsent_;  // Frames wait here until a flow is open.
  OutflowMeter meter_;
  uint64_t unsampled_bytes_ = 0;
  uint32_t sent_ = 0;  // `sent_` and `delivered_` wrap around.
  uint32_t delivered_ = 0;
  size_t ended_ = 0;
  absl::Status unopened_;  // This says why a dialed flow never opened.
  State state_ = terms_.dialed ? State::kDialing : State::kOpen;
  absl::Status broken_by_;  // This error has made the state kBreaking.
  bool flush_due_ = false;
  asio::steady_timer grace_;
};

}  // namespace banyan::net
