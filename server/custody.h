// All that a server holds of one shard, across regroupings: the replica, the results that workers
// may still lack, and the stream that joins a shard to its standby.
//
// A result leaves a shard only when the standby has the update that made it. So the standby is
// never behind any worker, and can take over in the middle of a round.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <utility>

#include "net/tree/switchboard.h"
#include "server/replica.h"
#include "server/result_log.h"

namespace banyan {

class Custody final : private Replica::Observer {
 public:
  // `since` is 0 for a standby, whose state has yet to come.
  Custody(Replica::Setup setup, uint64_t since, BufferPool& pool, Switchboard& board)
      : board_(board),
        pool_(pool),
        since_(since),
        replica_(std::move(setup), pool, board.encoder(), board.budget(), *this) {}
  ~Custody() { CutStream(); }

  Replica& replica() { return replica_; }
  ResultLog& results() { return results_; }
  // As in a Seat.
  uint64_t since() const { return since_; }
  void Describe(proto::Position& position) const;

  // A shard's side.
  absl::Status Apply(const Frame& update);
  // How many updates have been sent to the standby, and how many it has.
  uint64_t updates() const { return updates_; }
  uint64_t followed() const { return stream_ ? followed_ : UINT64_MAX; }
  // The stream has been opened. `then` runs once the standby has the whole state.
  absl::Status AddStandby(const TreeKey& stream, std::function<void()> then);
  // Sends a detached worker these tensors' values.
  void Tell(const IndexSet& tensors, const TreeKey& stream);
  void StopTelling(const TreeKey& stream);
  // Until they have been copied, no chunk may be applied.
  bool telling() const { return !readouts_.empty(); }

  // A standby's side.
  void Follow(const TreeKey& stream);

  // Either side.
  const std::optional<TreeKey>& stream() const { return stream_; }
  bool stream_broken() const { return broken_; }
  bool copying() const { return on_copied_ != nullptr; }
  absl::Status OnStreamFrame(const Frame& frame);
  // Results are held from now on, until the scheduler has struck the standby out.
  void OnStreamBroken() { broken_ = true; }
  void CutStream();

  bool idle() const { return replica_.idle() && !telling(); }
  // Returns when to call again.
  absl::StatusOr<absl::Time> Advance(absl::Time now);

 private:
  void OnFreshRound() override { results_.Clear(); }
  void OnResult(Frame frame) override {
    results_.Add({.frame = std::move(frame), .updates = updates_});
  }
  void SendUpdate(Frame update);
  absl::Status ApplyArrivals();
  absl::Status ApplyArrival(const Frame& update);

  Switchboard& board_;
  BufferPool& pool_;
  uint64_t since_;
  ResultLog results_;
  std::optional<TreeKey> stream_;
  bool follows_ = false;
  bool broken_ = false;
  uint64_t updates_ = 0;
  uint64_t followed_ = 0;
  uint64_t acknowledged_ = 0;
  std::function<void()> on_copied_;
  // A standby's updates that wait for a turn. A few bytes may stand for a whole chunk's step.
  RingQueue<Frame> arrivals_;
  uint64_t arrived_bytes_ = 0;
  Replica replica_;
  std::deque<std::pair<TreeKey, Readout>> readouts_;
};

}  // namespace banyan
