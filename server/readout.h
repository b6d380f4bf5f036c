// A Readout copies some tensors' values and sends them to a detached worker, over as many turns as
// that needs.
#pragma once

#include <functional>
#include <vector>

#include "base/turn_budget.h"
#include "memory/buffer_pool.h"
#include "net/wire/frame.h"
#include "server/state/block_store.h"

namespace banyan::server {

class Readout {
 public:
  using Send = std::function<void(net::Frame)>;

  // The store must outlive the readout. The frame `last` is sent after the values.
  Readout(BlockStore& store, const net::IndexSet& tensors, net::Frame last, Send send);

  // Returns whether all values have been sent.
  absl::StatusOr<bool> Advance(TurnBudget& budget, memory::BufferPool& pool);

 private:
  BlockStore* store_;
  std::vector<model::Chunk> pieces_;
  size_t next_ = 0;
  net::Frame last_;
  Send send_;
};

}  // namespace banyan::server
