// SendState and StateIntake copy a shard's whole state as updates, between rounds: to its standby,
// or to the shards of a new layout.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "base/turn_budget.h"
#include "net/wire/update.h"
#include "server/state/block_store.h"

namespace banyan::server {

// A Recipient is a shard in some layout of the same model.
struct Recipient {
  std::span<const model::Block> blocks;
  model::KeyRange range;
};

// Hands out what the recipient owns of the store after this many steps. The updates view the
// store, so rows go whole, and the recipient picks its own.
void SendState(BlockStore& store, uint64_t steps, const Recipient& to, memory::BufferPool& pool,
               absl::FunctionRef<void(net::Frame)> send);

// A StateIntake puts one sender's updates into a store, which must outlive the intake.
class StateIntake {
 public:
  explicit StateIntake(BlockStore& store) : store_(&store) {}

  absl::Status Take(const net::Frame& update, TurnBudget& budget);

 private:
  absl::Status TakeRows(const net::Frame& update);

  BlockStore* store_;
  absl::flat_hash_map<uint32_t, RowTable::Intake> tables_;
};

}  // namespace banyan::server
