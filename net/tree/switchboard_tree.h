// One tree in a Switchboard: its node, and what joins each of the node's ports to the world.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "net/tree/switchboard.h"

namespace banyan {

class Switchboard::Tree final : public TreeNode::Outlet, public Junction::Host {
 public:
  Tree(Switchboard& board, uint64_t serial, TreePart tree_part);

  // Once it has its streams.
  void OpenCasts();
  // As TreeNode's.
  absl::Status Receive(Port port, Frame frame);
  absl::StatusOr<absl::Time> Pump(absl::Time now);

  // Says which hop a fault lies on.
  absl::Status AtHop(Port port, const absl::Status& cause) const;

  const uint64_t age;
  const TreePart part;
  TreeNode node;
  std::vector<std::optional<StreamKey>> streams;  // By port.
  std::optional<absl::Status> closing;
  absl::Time wake_at = absl::InfiniteFuture();
  bool busy = false;

 private:
  void Emit(Port port, Frame frame) override;
  StageCost MeasuredCost() const override { return board_.transport_.MeasuredCost(); }
  bool HomeIsBusy() const override { return board_.budget_.spent() || board_.home_.DefersChunks(); }
  void OnLagging(Port port) override { board_.home_.OnHopSlow(part, part.children[port - 1]); }

  void SendOnStream(Port port, Frame frame) override;
  void OnCarried(Port port, uint64_t bytes) override;
  void OnDatagram() override { board_.Wake(*this); }
  void OnUnusable(const absl::Status& cause) override;

  // Null for a hop that has no cast.
  Junction* JunctionAt(Port port);
  // Returns whether there were any.
  absl::StatusOr<bool> TakeCastFrames();

  Switchboard& board_;
  std::deque<Junction> junctions_;  // As `part.casts`.
};

}  // namespace banyan
