// Checks a caller's requests against the declaration and the rules of a round, on the caller's own
// thread. A refused call has no effect, and the job goes on.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "model/model.h"
#include "worker/protocol/call.h"

namespace banyan {

class CallChecker {
 public:
  explicit CallChecker(const Model& model);

  // Records the call, and returns its tensor's number.
  absl::StatusOr<uint32_t> Admit(CallKind kind, std::string_view tensor, const void* data,
                                 size_t bytes);
  absl::Status CheckLearningRate(size_t group, double rate) const;
  // `what` completes the error "... in mid-round".
  absl::Status CheckNothingSent(std::string_view what) const;
  void EndRound();

 private:
  struct Tensor {
    uint32_t index = 0;
    ElementType type = ElementType::kFloat32;
    uint64_t bytes = 0;
    // The last round in which it went each way.
    uint64_t uploaded_in = 0;
    uint64_t downloaded_in = 0;
  };

  absl::flat_hash_map<std::string, Tensor> tensors_;
  size_t groups_;
  uint64_t round_ = 1;
  bool uploaded_ = false;
};

}  // namespace banyan
