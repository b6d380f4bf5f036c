// A Step holds calls of the caller's that complete together, when its last holder lets go. So none
// completes while any queue or connection still has its memory.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "worker/protocol/call.h"

namespace banyan::worker {

struct Step {
  Step() = default;
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() {
    for (Call& call : calls) call.done(status);
    if (done) done(status);
  }

  std::vector<Call> calls;
  Completion done;
  absl::Status status;
};

using StepPtr = std::shared_ptr<Step>;

// Returns the completion for a call that stands in for some of the step's.
inline Completion Holding(StepPtr step) {
  return [step = std::move(step)](const absl::Status& status) mutable {
    std::exchange(step, nullptr)->status.Update(status);
  };
}

}  // namespace banyan::worker
