// A BlockStore holds one shard's parameters, rows and optimizer state. Memory is taken when a block
// first needs it, so a tensor that is only all-reduced costs none, and one that is never stepped
// has no float32 master. Several engines may call the methods that take a chunk at once, for
// different chunks. The rest are for the home engine, and those for the whole state need a pause.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "memory/payload.h"
#include "memory/zeroed_array.h"
#include "model/chunk_schedule.h"
#include "model/layout.h"
#include "model/model.h"
#include "net/wire/rows.h"
#include "server/state/row_table.h"
#include "server/state/snapshot.h"

namespace banyan::server {

class BlockStore {
 public:
  struct Options {
    model::Model model;
    std::vector<double> shares;
    uint32_t shard = 0;
    uint64_t memory_bytes = UINT64_MAX;
  };

  explicit BlockStore(Options options);
  ~BlockStore();

  const model::Model& model() const { return options_.model; }
  uint32_t shard() const { return options_.shard; }
  size_t shards() const { return options_.shares.size(); }
  // Returns all of the model's blocks, including those that other shards own.
  std::span<const model::Block> blocks() const { return blocks_; }
  // Refuses a model that would pass the limit once every tensor had been stepped.
  absl::Status CheckFits(bool steps_on_host) const;

  // Returns a view of the chunk's value, in the tensor's own type. Nothing changes the value before
  // the next round. The payload belongs to `engine`.
  absl::StatusOr<memory::Payload> Value(const model::Chunk& chunk, size_t engine = 0);
  // Does the same for the home engine, which is about to change the value.
  absl::StatusOr<memory::Payload> ValueToChange(const model::Chunk& chunk);
  // Replaces the value, and keeps the optimizer's state.
  absl::Status Assign(const model::Chunk& chunk, const std::byte* value);
  // Keeps the mean of an all-reduce, which is in the tensor's type.
  absl::Status Hold(const model::Chunk& chunk, const std::byte* mean);
  // Writes that mean times `scale`.
  absl::Status ScaleHeld(const model::Chunk& chunk, float scale, float* out) const;

  // From here on, `step` is the job's step, as Progress counts them. StepNumber returns the block's
  // own count of steps in that step, from 1.
  uint64_t StepNumber(uint32_t block, uint64_t step);
  absl::Status Step(const model::Chunk& chunk, uint64_t step,
                    const kernels::OptimizerSettings& settings, const float* gradient);

  RowTable& table(uint32_t number) { return tables_[number]; }
  // Returns how many more rows of the table the shard's memory has room for.
  uint64_t RoomFor(uint32_t table) const;
  // Returns false where the table is full, and some new key has got no row.
  bool StepRows(uint32_t table, const net::Rows& gradients,
                const kernels::OptimizerSettings& settings);

  // Notes a step that was cut short, and that may start over with other chunks on other shards.
  void NoteStepped(uint32_t block, uint64_t step, ElementRun run);
  // Returns the parts of the chunk that NoteStepped has not recorded for this step.
  absl::InlinedVector<model::Chunk, 1> StillToStep(const model::Chunk& chunk, uint64_t step) const;
  // The next step then reaches every element, whatever its number.
  void ForgetStepped();
  // Returns how many whole steps the block has had before this step of the job's.
  uint64_t StepsBefore(uint32_t block, uint64_t step) const {
    return states_[block].steps - (states_[block].stepped_in == step ? 1 : 0);
  }

  // The next methods reach the whole state, between rounds. A master starts as the values, and the
  // other arrays as zeros.
  bool Has(uint32_t block, StateArray array) const {
    return states_[block].starts[array] != nullptr;
  }
  absl::StatusOr<std::span<std::byte>> ArrayToChange(uint32_t block, StateArray array);
  // These two count elements from the start of the block. The first gives nothing for an array
  // that is still all zeros.
  std::span<const std::byte> Read(uint32_t block, StateArray array, uint64_t first,
                                  uint64_t count) const;
  absl::StatusOr<std::byte*> ToChange(uint32_t block, StateArray array, uint64_t first,
                                      uint64_t count);
  size_t ElementBytes(uint32_t block, StateArray array) const;
  void SetSteps(uint32_t block, uint64_t steps) { states_[block].steps = steps; }
  void ClearTable(uint32_t table) { tables_[table].Clear(snapshot()); }
  // Returns the snapshot that must be told of a change to a table's rows, or null if there is none.
  Snapshot* snapshot() const {
    return snapshot_ && !snapshot_->cancelled() ? snapshot_.get() : nullptr;
  }
  void RaiseSteps(uint32_t block, uint64_t steps) {
    states_[block].steps = std::max(states_[block].steps, steps);
  }
  // Returns the states of this shard's blocks that have any, after this many whole steps.
  std::vector<BlockState> States(uint64_t steps);
  // Cancels the last snapshot. The new one is cancelled too when its last holder lets go.
  std::shared_ptr<Snapshot> TakeSnapshot(uint64_t steps);

 private:
  class SharedArray;

  struct State {
    std::shared_ptr<memory::ZeroedArray> values;  // For float32 they are the master as well.
    std::vector<memory::Payload> views;           // Each engine has a view of the values.
    std::array<memory::ZeroedArray, kLiveArrays.size()> arrays;
    std::array<std::byte*, kLiveArrays.size()> starts{};
    std::vector<bool> widened;  // These pieces of the master have been made from the values.
    uint64_t steps = 0;
    uint64_t stepped_in = UINT64_MAX;
    std::vector<ElementRun> noted;  // These runs have had that step. They are in order, and apart.
  };

  uint64_t BytesOfBlocks(bool steps_on_host) const;
  absl::Status Take(uint32_t block, StateArray array);
  // `first` counts elements from the start of the block.
  void MakeMaster(uint32_t block, uint64_t first, uint64_t count);
  absl::StatusOr<std::byte*> ChunkToChange(const model::Chunk& chunk, StateArray array);
  absl::StatusOr<float*> FloatsToChange(const model::Chunk& chunk, StateArray array);

  const Options options_;
  const std::vector<model::Block> blocks_;
  // The mutex guards the bookkeeping of the methods that take a chunk, but not their work.
  mutable std::mutex mutex_;
  std::vector<State> states_;  // Each block has an entry, and other shards' stay empty.
  std::vector<RowTable> tables_;
  uint64_t bytes_for_rows_ = 0;  // Rows may use the memory limit, less the blocks' greatest need.
  uint64_t taken_bytes_ = 0;
  std::shared_ptr<Snapshot> snapshot_;
};

}  // namespace banyan::server
