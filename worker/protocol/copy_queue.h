// A CopyQueue does a worker's work on whole tensors, such as copying them. It works in order, at
// once as far as the turn's budget goes, and otherwise piece by piece over the next turns.
#pragma once

#include <cstdint>
#include <deque>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "base/turn_budget.h"
#include "worker/protocol/call.h"

namespace banyan::worker {

class CopyQueue {
 public:
  // Pieces start at multiples of every element's size.
  using Work = absl::AnyInvocable<absl::Status(uint64_t offset, uint64_t bytes)>;

  // The budget is not used after Fail.
  explicit CopyQueue(TurnBudget& budget) : budget_(budget) {}

  // `done` may add more work.
  void Add(uint64_t bytes, Work work, Completion done);
  // Runs `done` after all the work so far.
  void Then(Completion done) { Add(0, nullptr, std::move(done)); }
  // Completes all work with `error`, and any that comes later. The first error stands.
  void Fail(const absl::Status& error);
  const absl::Status& error() const { return error_; }

  void Advance();
  bool busy() const { return !tasks_.empty(); }

 private:
  struct Task {
    uint64_t bytes;
    Work work;
    Completion done;
    uint64_t offset = 0;
  };

  TurnBudget& budget_;
  std::deque<Task> tasks_;
  absl::Status error_;
  bool advancing_ = false;
};

}  // namespace banyan::worker
