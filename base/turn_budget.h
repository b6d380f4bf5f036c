// A TurnBudget is how much work an engine may still do in this turn of its event loop. Work whose
// size depends on a model or a table stops once the budget is spent, and goes on in the next turn,
// so that heartbeats and other streams never wait for it. It is for the engine's thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "base/units.h"

namespace banyan {

class TurnBudget {
 public:
  // Work is counted in bytes that are read in order. This many take a few milliseconds.
  static constexpr uint64_t kUsualBytes = 8 * kMiB;

  TurnBudget() = default;
  // `request_turn` is called when the budget runs out, which may happen between turns too.
  TurnBudget(uint64_t bytes, std::function<void()> request_turn)
      : bytes_(bytes), left_(bytes), request_turn_(std::move(request_turn)) {}

  void BeginTurn() { left_ = bytes_; }
  bool spent() const { return left_ == 0; }
  uint64_t left() const { return left_; }

  void Spend(uint64_t bytes) {
    if (spent()) return;
    left_ -= std::min(left_, bytes);
    if (spent() && request_turn_) request_turn_();
  }
  // Rows are found by key, and each is likely to miss the cache.
  void SpendOnRows(uint64_t rows, uint64_t bytes) { Spend(rows * kBytesForKey + bytes); }

 private:
  static constexpr uint64_t kBytesForKey = 256;

  uint64_t bytes_ = kUsualBytes;
  uint64_t left_ = kUsualBytes;
  std::function<void()> request_turn_;
};

}  // namespace banyan
