// A Workspace has what one engine lends to a shard's work on chunks. All of that must outlive it.
#pragma once

#include <functional>

#include "base/turn_budget.h"
#include "compress/encoder.h"
#include "memory/buffer_pool.h"
#include "net/wire/frame.h"

namespace banyan::server {

struct Workspace {
  memory::BufferPool& pool;
  compress::Encoder& encoder;
  TurnBudget& budget;
  std::function<void(net::Frame)> on_result;  // This gets each kDown frame that the work makes.
  size_t engine = 0;
};

}  // namespace banyan::server
