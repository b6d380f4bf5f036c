// A Junction is one multicast at one process: its sender, one of its receivers, or the relay of a
// switch that copies it. The streams of the multicast's hops stay, for all but the chunks that go
// down. On them, a junction merges what comes from below, so that the sender's node sees the whole
// multicast as a single child.
//
// An Engine owns it, and offers it the frames of its ports before their TreeNode gets them.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "net/engine/tally.h"
#include "net/engine/tree_node.h"
#include "net/multicast/datagrams.h"
#include "net/multicast/receiver.h"
#include "net/multicast/sender.h"

namespace banyan::net {

// Each pointer is null where the process has none.
struct MulticastContext {
  DatagramNetwork* network = nullptr;
  ForwardingPlane* plane = nullptr;
};

class Junction {
 public:
  class Host {
   public:
    virtual void SendOnStream(Port port, Frame frame) = 0;
    // So many more bytes have gone down a hop as datagrams.
    virtual void OnCarried(Port port, uint64_t bytes) = 0;
    virtual void OnDatagram() = 0;
    // This process needs trees without multicasts.
    virtual void OnUnusable(const absl::Status& cause) = 0;

   protected:
    ~Host() = default;
  };
  struct Setup {
    const TreePart& part;
    TreeNode& node;
    Host& host;
    memory::BufferPool& pool;
    MulticastUsage& usage;
  };

  // The junction serves `part.multicasts[index]`.
  Junction(const Setup& setup, uint32_t index);

  // An error means that the multicast is unusable.
  absl::Status Open(const MulticastContext& context, const ClusterKey& key);

  // Divert takes a frame that the node sends to one of the junction's ports, and Receive one that
  // has come to such a port.
  bool Diverts(Port port, const Frame& frame) const;
  void Divert(Frame frame);
  bool Takes(Port port, const Frame& frame) const;
  absl::Status Receive(Port port, const Frame& frame);

  // Returns the next frame that has come by datagrams, if the node is ready for it.
  std::optional<Frame> TakeFrame();
  // Returns when to call again.
  absl::Time Pump(absl::Time now);

 private:
  // A Source is a child, or this process's own receiver, which comes last.
  struct Source {
    bool routed = false;
    bool has_gaps = false;
    uint64_t seen = 0;
    std::vector<uint64_t> credit;  // This is each lane's credit since the start.
  };
  struct Credit {
    Tally<uint64_t> least;
    uint64_t passed_on = 0;
  };

  absl::Status OpenPorts(ForwardingPlane& plane);
  void OnRoute(size_t source, const MulticastRoute& below);
  void OnReceipt(size_t source, const Receipt& receipt);
  absl::Status OnCredit(size_t source, const FrameHeader& header);
  absl::Time PassReceiptOn(absl::Time now);
  void SendMark(const Mark& mark);

  const Setup setup_;
  const TreePart::Multicast& multicast_;
  std::vector<Port> ports_;  // The children's ports are indexed by source.
  std::vector<Source> sources_;

  std::optional<MulticastSender> sender_;
  std::optional<MulticastReceiver> receiver_;
  std::unique_ptr<DatagramNetwork::Inlet> inlet_;
  ForwardingPlane::Admission admission_;
  std::optional<MulticastRoute::Switch> own_switch_;  // Its branches are indexed by source.

  MulticastRoute route_;
  size_t unrouted_;
  std::vector<Credit> credits_;  // The credits are indexed by lane.
  Tally<uint64_t> taken_;
  Tally<uint64_t> seen_;
  Receipt receipt_;
  bool has_news_ = false;
  size_t with_gaps_ = 0;  // This many sources have reported missing datagrams.
  std::optional<absl::Time> gaps_due_;
};

}  // namespace banyan::net
