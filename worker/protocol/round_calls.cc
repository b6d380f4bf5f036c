#include "worker/protocol/round_calls.h"

#include <utility>

#include "memory/borrowed_tensor.h"

namespace banyan::worker {

net::ChunkOp OpOf(CallKind kind) {
  switch (kind) {
    case CallKind::kPush:
      return net::ChunkOp::kStep;
    case CallKind::kPushShared:
      return net::ChunkOp::kStepShared;
    case CallKind::kStepHeld:
      return net::ChunkOp::kStepHeld;
    case CallKind::kAllReduce:
      return net::ChunkOp::kMean;
    case CallKind::kBroadcastFromHere:
    case CallKind::kBroadcastToHere:
      return net::ChunkOp::kBroadcast;
    default:
      return net::ChunkOp::kStore;
  }
}

RoundCalls::RoundCalls(uint64_t number, const model::Model& model)
    : number_(number),
      model_(model),
      on_end_(std::make_shared<Completion>()),
      borrowed_(memory::BorrowedTensor::Lend(
          nullptr, 0,
          // The loan keeps the error for every tensor that it encloses.
          [on_end = on_end_, kept = error_](const absl::Status& status) {
            if (*on_end) (*on_end)(status);
          },
          *error_)) {}

std::optional<TensorCall> RoundCalls::Add(Call call) {
  ++count_;
  if (call.kind == CallKind::kPushRows) {
    uploads_ = averages_ = true;
    std::exchange(call.done, nullptr)(absl::OkStatus());
    row_pushes_.push_back(std::move(call));
    return std::nullopt;
  }
  memory::Payload tensor =
      memory::BorrowedTensor::Lend(call.data, model_.tensors[call.tensor].bytes(),
                                   std::move(call.done), *error_, borrowed_, call.gpu);
  if (tensor.empty()) return std::nullopt;
  if (Uploads(call.kind)) {
    uploads_ = true;
    averages_ |= net::IsAveraged(OpOf(call.kind));
  }
  return TensorCall{call.kind, call.tensor, call.root, std::move(tensor)};
}

void RoundCalls::End(Completion done) {
  ended_ = true;
  *on_end_ = std::move(done);
}

}  // namespace banyan::worker
