// One process's place in one tree: copies chunks downward, combines them upward, and merges the
// job's control frames. Relays, workers and shards all run this. It takes frames and the time in
// and gives frames out; a Switchboard owns it and joins its ports to streams.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "net/tree/combiner.h"
#include "net/tree/flow_control.h"
#include "net/tree/tally.h"
#include "net/wire/buffer_pool.h"
#include "net/wire/frame.h"
#include "net/wire/tree_part.h"

namespace banyan {

// Port 0 is the parent, and port 1 + i is child i of the TreePart. In a shard, the shard itself
// stands at port 0. In a worker, the worker itself stands at the port after the last child.
using Port = size_t;
inline constexpr Port kParentPort = 0;

class TreeNode {
 public:
  class Outlet {
   public:
    // May call Submit, but nothing else of the node.
    virtual void Emit(Port port, Frame frame) = 0;

   protected:
    ~Outlet() = default;
  };

  TreeNode(const TreePart& part, BufferPool& pool, Outlet& outlet);

  // The port of this process's own shard or worker. A relay has none.
  std::optional<Port> home_port() const { return home_; }

  // A frame from another process. After an error the node must be dropped.
  absl::Status Receive(Port port, Frame frame);

  // A frame from this process's own shard or worker. Chunks wait here, in order, for credit; they
  // are views of tensors that exist anyway.
  void Submit(Frame frame);

  // Sends all that credits and pacing allow. Returns when to call again if nothing else happens.
  absl::StatusOr<absl::Time> Pump(absl::Time now);

 private:
  // A round and whether its upward direction is included: the order in which kBegin and kStart
  // supersede their own kind.
  using Stage = std::pair<uint64_t, bool>;

  struct Child {
    SendWindow window;
    uint64_t next = 0;  // The number of the first frame in `downward_` that it has not been sent.
  };

  absl::Status FromParent(Frame frame);
  absl::Status FromChild(size_t child, Frame frame);
  absl::Status OnStart(Port from, const Frame& frame);
  absl::Status OnBegin(Frame frame);
  absl::Status CheckInRound(const Frame& frame) const;
  absl::Status TakeSubmitted();
  absl::Time PumpUp(absl::Time now);
  absl::Time PumpDown(absl::Time now);
  void ReturnCredit(Port port, uint64_t bytes);

  Outlet& outlet_;
  const std::optional<Port> home_;
  const size_t ports_;
  const std::optional<Rate> planned_rate_;
  const uint64_t window_bytes_;
  const bool combine_;

  std::optional<Stage> begun_;
  std::optional<Stage> started_;
  std::optional<Rate> down_rate_;
  std::optional<Rate> up_rate_;
  Tally done_;
  Tally barriers_;

  std::deque<Frame> submitted_control_;
  std::deque<Frame> submitted_chunks_;

  Combiner combiner_;
  SendWindow to_parent_;

  ReceiveWindow from_parent_;
  std::deque<Frame> downward_;  // Until every child has been sent it.
  uint64_t first_downward_ = 0;
  std::vector<Child> children_;  // Other processes only.
};

}  // namespace banyan
