// RoundCalls is the caller's side of one round at one worker: which calls it has made, and the loan
// of their tensors. It belongs to the home engine.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "memory/payload.h"
#include "model/model.h"
#include "net/wire/frame.h"
#include "worker/protocol/call.h"

namespace banyan::worker {

// A TensorCall is a call as the engines see it. It completes when the last lets go of `memory`.
struct TensorCall {
  CallKind kind;
  uint32_t tensor;
  Rank root;
  memory::Payload memory;
};

net::ChunkOp OpOf(CallKind kind);

class RoundCalls {
 public:
  // `number` is the round's number on the wire.
  RoundCalls(uint64_t number, const model::Model& model);

  // Returns nothing for a call that has no chunks.
  std::optional<TensorCall> Add(Call call);
  // `done` runs after the round has been destroyed and all its calls have completed.
  void End(Completion done);

  // The calls that have yet to complete will do so with this error.
  void Fail(const absl::Status& error) { *error_ = error; }

  uint64_t number() const { return number_; }
  uint64_t count() const { return count_; }
  bool ended() const { return ended_; }
  bool uploads() const { return uploads_; }
  bool averages() const { return averages_; }
  const std::vector<Call>& row_pushes() const { return row_pushes_; }

 private:
  const uint64_t number_;
  const model::Model& model_;
  const std::shared_ptr<absl::Status> error_ = std::make_shared<absl::Status>();
  std::shared_ptr<Completion> on_end_;
  memory::Payload borrowed_;  // This loan encloses the tensors of all calls.
  std::vector<Call> row_pushes_;
  uint64_t count_ = 0;
  bool uploads_ = false;
  bool averages_ = false;
  bool ended_ = false;
};

}  // namespace banyan::worker
