// The library's own copies of a worker's tensors, each where the caller has that tensor. Their
// memory is used again, so steady rounds allocate none.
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

  // The copy is uninitialised. It may outlive this.
  absl::StatusOr<Copy> Take(uint32_t tensor);
  // A call on such a copy, which it keeps until the call is done.
  Call CallOn(CallKind kind, uint32_t tensor, const Copy& copy) const;
  // Either side may be on the tensor's GPU. It blocks.
  absl::Status Transfer(uint32_t tensor, const void* from, void* to, size_t bytes) const;
  // It does the same for a whole tensor, in the queue.
  void Transfer(uint32_t tensor, const void* from, void* to, Completion done);
  // Completions that outlive this may hold it.
  const std::shared_ptr<CopyQueue>& queue() const { return queue_; }
  bool busy() const { return queue_->busy(); }

 private:
  using Idle = std::vector<std::vector<Copy>>;  // It is indexed by tensor.

  const model::Model& model_;
  std::vector<gpu::Device*> devices_;
  const std::shared_ptr<Idle> idle_;
  const std::shared_ptr<CopyQueue> queue_;
};

// What came down in one round, for callers who ask later.
struct Results {
  struct Result {
    Copy copy;
    bool mean = false;
  };

  // Whether it has all that these calls receive.
  bool Covers(const std::vector<Call>& calls, const model::Model& model) const;
  // It delivers the results to the step's calls. It holds the step until they have their results.
  void Deliver(const StepPtr& step, Copies& copies) const;

  uint64_t version = 0;  // The rounds that it holds.
  absl::flat_hash_map<uint32_t, Result> tensors;
};

}  // namespace banyan::worker
