// A ChunkMean is a shard's running mean of one chunk over the workers that take part, in float32.
// Whatever the trees did, each worker counts exactly once here.
#pragma once

#include <cstdint>

#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "base/ids.h"
#include "kernels/element_type.h"
#include "memory/buffer_pool.h"
#include "net/wire/encoded_chunk.h"
#include "net/wire/index_set.h"
#include "net/wire/participants.h"

namespace banyan::server {

class ChunkMean {
 public:
  struct Shape {
    kernels::ElementType type;
    uint32_t count;
    const net::IndexSet* ranks;  // These ranks take part.
    // If set, copies are added in rank order, and early ones wait. Each copy is then one worker's.
    bool deterministic;
    // If this is null, all ranks count alike. It and `ranks` must outlive the mean.
    const net::Participants* participants = nullptr;
  };

  ChunkMean(const Shape& shape, memory::BufferPool& pool) : shape_(shape), pool_(&pool) {}

  // `mean` is over `contributors`, who are all new. A compressed one is added straight from its
  // message.
  absl::Status Add(const net::IndexSet& contributors, net::EncodedChunk mean);

  bool HasAnyOf(const net::IndexSet& contributors) const { return seen_.Intersects(contributors); }

  // Returns whether every worker has contributed or is in `ended`. Missing copies count as zeros.
  bool Settle(const net::IndexSet& ended);

  // Once settled, one of these two gives the result. A copy that came whole is passed on untouched.
  memory::Payload TakeFloats();
  memory::Payload TakeInOwnType();

 private:
  double WeightOf(const net::IndexSet& ranks) const {
    return shape_.participants != nullptr ? shape_.participants->WeightOf(ranks) : ranks.size();
  }
  void Accumulate(const net::IndexSet& contributors, net::EncodedChunk mean);

  Shape shape_;
  memory::BufferPool* pool_;
  net::IndexSet seen_;
  memory::Payload whole_;  // A single copy that covers all workers is kept here.
  memory::Payload sum_;    // In any other case, the sum is kept here in float32.
  Rank next_rank_ = 0;
  absl::btree_map<Rank, net::EncodedChunk> early_;
};

}  // namespace banyan::server
