// A tree node with a parent and two children, whose output is only checked.
#pragma once

#include "net/engine/tree_node.h"
#include "tests/fuzz/target.h"

namespace banyan::fuzz {

inline net::TreePart RelayPart() {
  return {.key = {{JobId{1}}, 1},
          .label = "relay",
          .parent_label = "shard",
          .children = {{{.address = "a:1"}, "worker 0", net::IndexSet::Of(0)},
                       {{.address = "b:1"}, "relay b", net::IndexSet::Range(1, 3)}},
          .rate = Rate::Gbps(1),
          .lanes = 2,
          .window_bytes = 4096,
          .patience = absl::Milliseconds(3)};
}

class RelayNode final : net::TreeNode::Outlet {
 public:
  explicit RelayNode(const net::TreePart& part) : node_(part, pool, encoder_, *this) {}

  absl::Status Receive(net::Port port, net::Frame frame) {
    const absl::Status status = node_.Receive(port, std::move(frame));
    return status.ok() ? node_.Pump(now_ += absl::Milliseconds(1)).status() : status;
  }

  memory::BufferPool pool;

 private:
  void Emit(net::Port /*port*/, net::Frame frame) override {
    Require(Validate(frame.WireHeader()).ok());
  }
  net::StageCost MeasuredCost() const override { return {}; }

  compress::Encoder encoder_;
  net::TreeNode node_;
  absl::Time now_;
};

}  // namespace banyan::fuzz
