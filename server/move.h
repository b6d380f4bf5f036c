// A Move is a server's part in moving a halted job's state to other shards: it sends what it holds,
// gathers what it will hold, or both. No held state changes, so a move can be dropped at any point.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "memory/ring_queue.h"
#include "net/engine/engine.h"
#include "server/replica.h"

namespace banyan::server {

class Move final : private net::TransferClient {
 public:
  using OnBroken = std::function<void(std::string_view cause)>;

  // The engine must outlive the move.
  Move(JobId job, uint64_t epoch, net::Engine& engine, OnBroken on_broken)
      : net::TransferClient(engine, net::Purpose::kMove),
        job_(job),
        epoch_(epoch),
        engine_(engine),
        on_broken_(std::move(on_broken)) {}
  ~Move();

  uint64_t epoch() const { return epoch_; }

  void Gather(std::unique_ptr<BlockStore> store, const net::IndexSet& sources);
  // The replica must have its whole state on the host, and outlive the move.
  absl::Status Scatter(const proto::Scatter& order, Replica& replica);

  // Copies what stays on this server, until the turn's budget is spent.
  absl::Status Advance();
  void BreakOff(std::string_view cause) const { on_broken_(cause); }
  // Returns the state once, when all of it has come.
  std::optional<Replica::Setup> TakeGathered();

 private:
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  void OnTreeClosed(const net::TreeKey& stream, const net::Closure& closure) override;
  absl::Status OnTreeFrame(const net::TreeKey& stream, net::Frame frame) override;
  // Notes that this server takes part in the transfer to this new shard.
  net::TransferId JoinTransferTo(uint32_t shard);
  absl::Status Take(uint32_t source, const net::Frame& update);

  const JobId job_;
  const uint64_t epoch_;
  net::Engine& engine_;
  const OnBroken on_broken_;
  std::vector<net::TransferId> transfers_;

  Replica::Setup gathered_;
  // Each source that has not ended has an intake.
  absl::flat_hash_map<uint32_t, StateIntake> intakes_;
  uint32_t own_source_ = 0;
  memory::RingQueue<net::Frame> staying_;
};

}  // namespace banyan::server
