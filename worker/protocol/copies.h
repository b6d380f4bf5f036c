// Copies are the library's own copies of a worker's tensors, each on the device where the caller
// has that tensor. Their memory is used again, so steady rounds allocate none.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "gpu/device.h"
#include "model/model.h"
#include "worker/protocol/copy_queue.h"
#include "worker/protocol/step.h"

namespace banyan::worker {

using Copy = std::shared_ptr<std::byte>;

class Copies {
 public:
  // `devices` is as in a Declaration.
  Copies(const model::Model& model, std::vector<gpu::Device*> devices, TurnBudget& budget);

  const model::Model& model() const { return model_; }

  // Returns an uninitialised copy, which may outlive this object.
  absl::StatusOr<Copy> Take(uint32_t tensor);
  // Returns a call on such a copy, which the call keeps alive until it is done.
  Call CallOn(CallKind kind, uint32_t tensor, const Copy& copy) const;
  // Copies the bytes, and blocks. Either side may be on the tensor's GPU.
  absl::Status Transfer(uint32_t tensor, const void* from, void* to, size_t bytes) const;
  // Does the same for a whole tensor, in the queue.
  void Transfer(uint32_t tensor, const void* from, void* to, Completion done);
  // Completions that outlive this object may hold the queue.
  const std::shared_ptr<CopyQueue>& queue() const { return queue_; }
  bool busy() const { return queue_->busy(); }

 private:
  using Idle = std::vector<std::vector<Copy>>;  // The outer index is the tensor.

  const model::Model& model_;
  std::vector<gpu::Device*> devices_;
  const std::shared_ptr<Idle> idle_;
  const std::shared_ptr<CopyQueue> queue_;
};

// Results hold what came down in one round, for callers who ask later.
struct Results {
  struct Result {
    Copy copy;
    bool mean = false;
  };

  // Returns whether the results have all that these calls receive.
  bool Covers(const std::vector<Call>& calls, const model::Model& model) const;
  // Delivers the results to the step's calls, and holds the step until they have them.
  void Deliver(const StepPtr& step, Copies& copies) const;

  uint64_t version = 0;  // The results reflect this many of the job's rounds.
  absl::flat_hash_map<uint32_t, Result> tensors;
};

}  // namespace banyan::worker
