// A CallChecker checks a caller's requests against the declaration and the rules of a round, on the
// caller's own thread. A refused call has no effect, and the job goes on.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "gpu/device.h"
#include "model/model.h"
#include "net/wire/index_set.h"
#include "worker/protocol/call.h"
#include "worker/protocol/state_traffic.h"

namespace banyan::worker {

// One call may push or look up at most this many bytes of rows.
inline constexpr uint64_t kMaxRowBytesInCall = 256 * kMiB;

struct CallerBuffer {
  void* data = nullptr;
  size_t bytes = 0;
  void* stream = nullptr;
};

class CallChecker {
 public:
  // `places` has an entry for each tensor, which is null for the host.
  CallChecker(const model::Model& model, std::span<gpu::Device* const> places,
              const net::IndexSet& merged = {});

  struct Admitted {
    Call call;                          // The call has no completion yet.
    std::unique_ptr<gpu::Event> ready;  // Only a tensor on a GPU has this event.
  };
  // Checks the call, and records it if it passes.
  absl::StatusOr<Admitted> Admit(CallKind kind, std::string_view tensor,
                                 const CallerBuffer& buffer);
  struct Table {
    uint32_t index = 0;
    size_t width = 0;
    uint64_t pushed_in = 0;
  };
  // Checks the call, and records it if it pushes.
  absl::StatusOr<Table> AdmitRows(bool pushes, std::string_view table,
                                  std::span<const uint64_t> keys, const CallerBuffer& rows);
  // These two record the change, and give the group's new settings.
  absl::StatusOr<kernels::OptimizerSettings> AdmitOptimizer(
      size_t group, const kernels::OptimizerSettings& settings);
  absl::StatusOr<kernels::OptimizerSettings> AdmitLearningRate(size_t group, double rate);
  // Finds the call's tensor or table, and checks the call's sizes against it.
  absl::Status AdmitState(std::string_view name, StateCall& call) const;
  // `what` completes the error "... in mid-round".
  absl::Status CheckNothingSent(std::string_view what) const;
  void EndRound();

 private:
  struct Tensor {
    uint32_t index = 0;
    kernels::ElementType type = kernels::ElementType::kFloat32;
    uint64_t bytes = 0;
    gpu::Device* gpu = nullptr;
    bool merged = false;
    bool adagrad = false;
    bool scratch = false;
    // The tensor last went up and came down in these rounds.
    uint64_t uploaded_in = 0;
    uint64_t downloaded_in = 0;
  };

  absl::Status CheckKind(CallKind kind, const Tensor& tensor) const;
  absl::Status CheckPlace(const Tensor& tensor, const CallerBuffer& buffer) const;

  absl::flat_hash_map<std::string, Tensor> tensors_;
  absl::flat_hash_map<std::string, Table> tables_;
  model::Model model_;
  // A program that has not loaded CUDA by now has no device pointers to mistake for the host's.
  const bool asks_driver_;
  uint64_t round_ = 1;
  bool uploaded_ = false;
};

}  // namespace banyan::worker
