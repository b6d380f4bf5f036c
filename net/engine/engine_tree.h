// An Engine::Tree is one tree in an Engine: its node, and the stream or multicast at each port.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "net/engine/engine.h"

namespace banyan::net {

class Engine::Tree final : public TreeNode::Outlet, public Junction::Host {
 public:
  Tree(Engine& engine, uint64_t serial, TreePart tree_part);

  // The tree must have its streams first.
  void OpenMulticasts();
  // Receive and Pump work as TreeNode's do.
  absl::Status Receive(Port port, Frame frame);
  absl::StatusOr<absl::Time> Pump(absl::Time now);

  // Returns a closure that names the hop on which a fault lies.
  Closure AtHop(Port port, const absl::Status& cause) const;
  // Returns null where the frames that end here are dropped.
  FrameSink* sink() const;

  const uint64_t age;
  const TreePart part;
  TreeNode node;
  std::vector<std::optional<StreamKey>> streams;  // The streams are indexed by port.
  TransferClient* client = nullptr;               // This is null once the accepting client is gone.
  // Until its client has been asked, a tree has no children and is not removed. Its parent's first
  // frames, for which that has credit, wait meanwhile.
  bool admitted = false;
  std::vector<Frame> early;
  std::optional<Closure> closing;
  absl::Time wake_at = absl::InfiniteFuture();
  bool busy = false;

 private:
  void Emit(Port port, Frame frame) override;
  StageCost MeasuredCost() const override { return engine_.transport_.MeasuredCost(); }
  absl::Time ClientReadyAt(absl::Time now) override;
  void OnLagging(Port port) override;
  void SendOnStream(Port port, Frame frame) override;
  void OnCarried(Port port, uint64_t bytes) override;
  void OnDatagram() override { engine_.Wake(*this); }
  void OnUnusable(const absl::Status& cause) override;

  // Returns null for a hop that has no multicast.
  Junction* JunctionAt(Port port);
  // Passes the frames that have come as datagrams to the node. Returns whether there were any.
  absl::StatusOr<bool> TakeMulticastFrames();

  Engine& engine_;
  std::deque<Junction> junctions_;  // There is one for each of `part.multicasts`.
};

}  // namespace banyan::net
