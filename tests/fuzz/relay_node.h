// A tree node with a parent and two children, whose output is only checked.
#pragma once

#include "net/engine/tree_node.h"
#include "tests/fuzz/target.h"

namespace banyan::fuzz {

inline TreePart RelayPart() {
  return {.key = {{JobId{1}}, 1},
          .label = "relay",
          .parent_label = "shard",
          .children = {{{.address = "a:1"}, "worker 0", IndexSet::Of(0)},
                       {{.address = "b:1"}, "relay b", IndexSet::Range(1, 3)}},
          .rate = Rate::Gbps(1),
          .lanes = 2,
          .window_bytes = 4096,
          .patience = absl::Milliseconds(3)};
}

class RelayNode final : TreeNode::Outlet {
 public:
  explicit RelayNode(const TreePart& part) : node_(part, pool, encoder_, *this) {}

  absl::Status Receive(Port port, Frame frame) {
    const absl::Status status = node_.Receive(port, std::move(frame));
    return status.ok() ? node_.Pump(now_ += absl::Milliseconds(1)).status() : status;
  }

  BufferPool pool;

 private:
  void Emit(Port /*port*/, Frame frame) override { Require(Validate(frame.WireHeader()).ok()); }
  StageCost MeasuredCost() const override { return {}; }

  Encoder encoder_;
  TreeNode node_;
  absl::Time now_;
};

}  // namespace banyan::fuzz
