// A TreeNode is one process's place in one tree: it copies chunks downward, combines them upward,
// and merges the job's control frames. Relays, workers and shards all run this. It takes frames and
// the time in and gives frames out; an Engine owns it and joins its ports to streams.
//
// Chunks travel in the lane of their tensor's priority. Each lane keeps its own order and has its
// own credits, and only the rate is shared, highest lane first. So an urgent tensor overtakes
// others without putting workers' chunks out of step, which would cost sums.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "memory/buffer_pool.h"
#include "memory/ring_queue.h"
#include "net/engine/combiner.h"
#include "net/engine/flow_control.h"
#include "net/engine/lag_watch.h"
#include "net/engine/tally.h"
#include "net/wire/frame.h"
#include "net/wire/round_report.h"
#include "net/wire/tree_part.h"

namespace banyan::net {

// Port 0 is the parent, and port 1 + i is child i of the TreePart. At the root, the
// process's own client stands at port 0. Where the process has a rank, the client stands at the
// port after the last child.
using Port = size_t;
inline constexpr Port kParentPort = 0;

class TreeNode {
 public:
  class Outlet {
   public:
    // Emit may call the node's Submit, but none of its other methods.
    virtual void Emit(Port port, Frame frame) = 0;
    virtual StageCost MeasuredCost() const = 0;
    // A root keeps its chunks until then. Credits do not bound the work that they cause, since a
    // frame of a few bytes may stand for a whole chunk's step.
    virtual absl::Time ClientReadyAt(absl::Time now) { return now; }
    // OnLagging is called only in a round that could go on without the child's workers.
    virtual void OnLagging(Port /*port*/) {}

   protected:
    ~Outlet() = default;
  };

  TreeNode(const TreePart& part, memory::BufferPool& pool, compress::Encoder& encoder,
           Outlet& outlet);

  // Returns the port of this process's own client. A relay has none.
  std::optional<Port> client_port() const { return client_; }

  // Takes a frame from another process. After an error the node must be dropped.
  absl::Status Receive(Port port, Frame frame);

  // Takes a frame from this process's own client. Chunks wait here, in order, for credit; they
  // are views of tensors that exist anyway.
  void Submit(Frame frame);

  // Sends all that credits and pacing allow. Returns when to call again if nothing else happens.
  absl::StatusOr<absl::Time> Pump(absl::Time now);

  // Whether the node has had the kStart or kRate that goes before a frame from its parent.
  // Datagrams may overtake that.
  bool HasStarted(const Frame& frame) const;
  std::optional<Rate> down_rate() const { return down_rate_; }

  // Returns the credit cost of the lane's chunks that every child has been sent.
  uint64_t SentDown(uint32_t lane) const { return lanes_[lane].sent_down; }
  // Returns how many of the frames that the client has submitted wait for credit.
  size_t Backlog(uint32_t lane) const { return lanes_[lane].submitted.size(); }

 private:
  struct Child {
    SendWindow window;
    uint64_t next = 0;    // This numbers the first frame in `downward` yet to be sent.
    bool copied = false;  // A switch copies the lane to the child, so this node does not.
  };
  struct Lane {
    uint8_t number;
    bool booked;
    Combiner combiner;
    SendWindow to_parent;
    ReceiveWindow from_parent;
    std::vector<Child> children;  // This process's own client is not among these.
    memory::RingQueue<Frame> submitted;
    // These children's frames wait for their round's terms, against their credit.
    memory::RingQueue<std::pair<size_t, Frame>> ahead;
    memory::RingQueue<Frame> downward;  // A frame stays here until every child has been sent it.
    uint64_t first_downward = 0;
    uint64_t sent_down = 0;
  };

  // A branch leads to a child in another process.
  struct Branch {
    IndexSet ranks;
    LagWatch up;
    LagWatch down;
  };

  absl::Status FromParent(Frame frame);
  absl::Status FromChild(size_t child, Frame frame);
  absl::Status OnAhead(size_t child, Frame frame);
  void StartSums(const RoundTerms& terms);
  void SetShare(double share);
  absl::Status OnStart(Port from, const Frame& frame);
  absl::Status OnRate(const Frame& frame);
  absl::Status OnBegin(Frame frame);
  absl::Status OnDone(size_t child, Frame frame);
  absl::Status CheckInRound(const Frame& frame) const;
  absl::Status TakeSubmitted(memory::RingQueue<Frame>& queue);
  absl::StatusOr<absl::Time> PumpUp(Lane& lane, absl::Time now);
  absl::Time SendUp(Lane& lane, absl::Time now);
  absl::Time PumpDown(Lane& lane, absl::Time now);
  void WatchLag(absl::Time now);
  bool HoldsUpFanOut(const Lane& lane, size_t child) const;
  void ReturnCredit(Port port, const Lane& lane, uint64_t bytes);

  Outlet& outlet_;
  memory::BufferPool& pool_;
  const std::optional<Port> client_;
  const std::optional<Rank> rank_;
  const size_t ports_;
  const std::optional<Rate> planned_rate_;
  const uint64_t window_bytes_;
  const bool combine_;
  const bool multicasts_;

  // This has the round of the latest kBegin or kStart, and whether that round sends upward.
  std::optional<std::pair<uint64_t, bool>> begun_;
  // This has the round and the revision of the latest kStart.
  std::optional<std::pair<uint64_t, uint32_t>> started_;
  bool repeats_ = false;                  // That kStart lets the frames that were sent ahead count.
  std::optional<uint64_t> passed_ahead_;  // A leaf has passed frames of this round on ahead.
  bool has_rate_ = false;                 // A kStart or a kRate has come.
  std::optional<Rate> down_rate_;
  std::optional<Rate> up_rate_;
  std::optional<Rate> watched_rate_;  // This is set in a round that may leave laggards out.
  Tally<uint64_t> done_;
  RoundReport report_below_;  // This merges the kDone frames since the last one passed on.
  Tally<BarrierMark> barriers_;

  memory::RingQueue<Frame> submitted_control_;
  std::vector<Lane> lanes_;
  std::vector<Pacer> pacers_;  // The pacers are indexed by port.
  std::vector<Branch> branches_;
};

}  // namespace banyan::net
