#include "worker/protocol/call_checker.h"

#include "base/status.h"
#include "base/text.h"

namespace banyan {

CallChecker::CallChecker(const Model& model) : groups_(model.optimizers.size()) {
  for (uint32_t index = 0; index < model.tensors.size(); ++index) {
    const TensorSpec& tensor = model.tensors[index];
    tensors_[tensor.name] = {index, tensor.type, tensor.bytes()};
  }
}

absl::StatusOr<uint32_t> CallChecker::Admit(CallKind kind, std::string_view tensor,
                                            const void* data, size_t bytes) {
  const auto refuse = [&](const auto&... why) {
    return Invalid("tensor ", Quoted(tensor), " ", why...);
  };
  const auto found = tensors_.find(tensor);
  if (found == tensors_.end()) return refuse("was not declared");
  Tensor& known = found->second;
  if (bytes != known.bytes) {
    return refuse("has ", known.bytes, " bytes of ", ElementTypeName(known.type),
                  ", but the buffer has ", bytes);
  }
  if (bytes > 0 &&
      (data == nullptr || reinterpret_cast<uintptr_t>(data) % ElementSize(known.type) != 0)) {
    return refuse("was given a null or misaligned buffer");
  }
  if (kind == CallKind::kPush && groups_ == 0) {
    return refuse("cannot be pushed: no optimizer was declared");
  }
  if ((Uploads(kind) && known.uploaded_in == round_) ||
      (Downloads(kind) && known.downloaded_in == round_) ||
      (kind == CallKind::kBroadcastToHere && known.uploaded_in == round_)) {
    return refuse("has been used in this round already; call EndRound first");
  }
  if (Uploads(kind) || kind == CallKind::kBroadcastToHere) known.uploaded_in = round_;
  if (Downloads(kind)) known.downloaded_in = round_;
  uploaded_ |= Uploads(kind);
  return known.index;
}

absl::Status CallChecker::CheckLearningRate(size_t group, double rate) const {
  if (group >= groups_) {
    return Invalid("there is no group ", group, ": the declaration has ",
                   Counted(groups_, "optimizer"));
  }
  BANYAN_RETURN_IF_ERROR(CheckNothingSent("the learning rate cannot change"));
  return ValidateLearningRate(rate);
}

absl::Status CallChecker::CheckNothingSent(std::string_view what) const {
  if (!uploaded_) return absl::OkStatus();
  return Invalid(what, " in mid-round; ask before the round's first Push, or after EndRound");
}

void CallChecker::EndRound() {
  ++round_;
  uploaded_ = false;
}

}  // namespace banyan
