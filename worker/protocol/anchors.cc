#include "worker/protocol/anchors.h"

#include <array>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "kernels/sum.h"
#include "worker/protocol/step.h"

namespace banyan {

Anchors::Anchors(Copies& copies, const IndexSet& merged) : copies_(copies) {
  for (uint32_t tensor = 0; tensor < copies.model().tensors.size(); ++tensor) {
    const uint64_t bytes = copies.model().tensors[tensor].bytes();
    if (merged.Contains(tensor) && bytes > 0)
      anchors_[tensor] = std::make_shared<std::vector<std::byte>>(bytes);
  }
}

Completion Anchors::Keep(const Call& call, Completion done) const {
  const auto found = anchors_.find(call.tensor);
  if (found == anchors_.end()) return done;
  return [anchor = found->second, data = call.data, gpu = call.gpu,
          done = std::move(done)](const absl::Status& status) mutable {
    if (!status.ok()) return done(status);
    if (gpu != nullptr) return done(gpu->Copy(data, anchor->data(), anchor->size()));
    std::memcpy(anchor->data(), data, anchor->size());
    done(status);
  };
}

absl::Status Anchors::Expand(Call call, absl::FunctionRef<absl::Status(Call)> add) const {
  const bool values = call.kind != CallKind::kAllReduce && Downloads(call.kind);
  if (values) call.done = Keep(call, std::move(call.done));
  if (call.kind != CallKind::kMerge) return add(std::move(call));

  // A merge that fails must not leave a difference in the caller's weights.
  const auto both = std::make_shared<Step>();
  both->done = std::move(call.done);
  const absl::StatusOr<Copy> difference = Subtract(call);
  if (!difference.ok()) return both->status = difference.status();
  BANYAN_RETURN_IF_ERROR(add({CallKind::kPull, call.tensor, call.data, Holding(both), call.gpu}));
  return add(copies_.CallOn(CallKind::kPush, call.tensor, *difference));
}

absl::StatusOr<Copy> Anchors::Subtract(const Call& merge) const {
  BANYAN_ASSIGN_OR_RETURN(Copy difference, copies_.Take(merge.tensor));
  const auto anchor = anchors_.find(merge.tensor);
  if (anchor == anchors_.end()) return difference;
  const TensorSpec& tensor = copies_.model().tensors[merge.tensor];
  std::vector<std::byte> staged(merge.gpu != nullptr ? tensor.bytes() : 0);
  BANYAN_RETURN_IF_ERROR(copies_.Transfer(merge.tensor, merge.data, staged.data(), staged.size()));
  const std::array<Term, 2> terms = {
      {{anchor->second->data(), 1}, {staged.empty() ? merge.data : staged.data(), -1}}};
  WeightedSum(tensor.type, terms, staged.empty() ? difference.get() : staged.data(),
              tensor.elements());
  BANYAN_RETURN_IF_ERROR(
      copies_.Transfer(merge.tensor, staged.data(), difference.get(), staged.size()));
  return difference;
}

}  // namespace banyan
