// A server's part in moving a halted job's state to other shards: it sends what it holds, gathers
// what it will hold, or both. Nothing that it holds changes, so a move may be dropped at any point.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "net/tree/switchboard.h"
#include "net/wire/ring_queue.h"
#include "server/replica.h"

namespace banyan {

class Move {
 public:
  // The switchboard outlives it.
  Move(JobId job, uint64_t epoch, Switchboard& board) : job_(job), epoch_(epoch), board_(board) {}
  ~Move();

  uint64_t epoch() const { return epoch_; }
  // Names it in a report that it has failed.
  TreeKey key() const { return {MoveOf(job_, 0), epoch_}; }
  bool Owns(const TreeKey& stream) const;

  void Gather(std::unique_ptr<BlockStore> store, const IndexSet& sources);
  // The replica must have its whole state on the host, and outlive the move.
  absl::Status Scatter(const proto::Scatter& order, Replica& replica);
  absl::Status OnFrame(const TreeKey& stream, const Frame& frame);

  // Copies what stays on this server, until the turn's budget is spent.
  absl::Status Advance();
  // Once, when all has come.
  std::optional<Replica::Setup> TakeGathered();

 private:
  absl::Status Take(uint32_t source, const Frame& update);

  const JobId job_;
  const uint64_t epoch_;
  Switchboard& board_;
  std::vector<JobId> streams_;

  Replica::Setup gathered_;
  absl::flat_hash_map<uint32_t, StateIntake> intakes_;  // By the sources that have not ended.
  uint32_t own_source_ = 0;
  RingQueue<Frame> staying_;
};

}  // namespace banyan
