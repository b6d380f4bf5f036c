// One shard's parameters and optimizer state. Memory is taken when a block first needs it, so a
// tensor that is only all-reduced costs none, and one that is never stepped has no float32 master.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "model/chunk_schedule.h"
#include "model/layout.h"
#include "model/model.h"
#include "model/zeroed_array.h"
#include "net/wire/payload.h"

namespace banyan {

class BlockStore {
 public:
  // Both outlive the store.
  BlockStore(const Model& model, std::span<const Block> blocks);

  // A view of the chunk's value, in the tensor's own type. Nothing changes it before the next
  // round.
  absl::StatusOr<Payload> Value(const Chunk& chunk);

  // Replaces the value, and keeps the optimizer's state.
  absl::Status Assign(const Chunk& chunk, const std::byte* value);

  // A round that steps one chunk of a block steps them all, and counts as one step.
  absl::Status Step(const Chunk& chunk, uint64_t round, const OptimizerSettings& settings,
                    const float* gradient);

 private:
  class SharedArray;
  struct State {
    Payload value;       // In the tensor's type. For float32 it is the master as well.
    ZeroedArray master;  // For half precision, from its first step.
    ZeroedArray first_moment;
    ZeroedArray second_moment;
    uint64_t steps = 0;
    uint64_t stepped_in = UINT64_MAX;
  };

  // The chunk's place in one of its block's arrays, which starts as zeros.
  absl::StatusOr<std::byte*> Locate(const Chunk& chunk, ZeroedArray& array,
                                    size_t element_size) const;
  absl::StatusOr<float*> LocateFloats(const Chunk& chunk, ZeroedArray& array) const;

  const Model& model_;
  std::span<const Block> blocks_;
  std::vector<State> states_;  // By block; other shards' stay empty.
};

}  // namespace banyan
