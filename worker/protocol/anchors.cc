#include "worker/protocol/anchors.h"

#include <array>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "kernels/sum.h"
#include "worker/protocol/step.h"

namespace banyan {

Anchors::Anchors(const Copies& copies, const IndexSet& merged) : copies_(copies) {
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

  // The difference takes the values' place, as the result will take its.
  const auto both = std::make_shared<Step>();
  both->done = std::move(call.done);
  if (const auto anchor = anchors_.find(call.tensor); anchor != anchors_.end()) {
    const TensorSpec& tensor = copies_.model().tensors[call.tensor];
    std::vector<std::byte> staged(call.gpu != nullptr ? tensor.bytes() : 0);
    void* host = staged.empty() ? call.data : staged.data();
    absl::Status& status = both->status =
        copies_.Transfer(call.tensor, call.data, host, staged.size());
    WeightedSum(tensor.type, std::array<Term, 2>{{{anchor->second->data(), 1}, {host, -1}}}, host,
                tensor.elements());
    status.Update(copies_.Transfer(call.tensor, host, call.data, staged.size()));
    BANYAN_RETURN_IF_ERROR(status);
  }
  for (const CallKind kind : {CallKind::kPush, CallKind::kPull})
    BANYAN_RETURN_IF_ERROR(add({kind, call.tensor, call.data, Holding(both), call.gpu}));
  return absl::OkStatus();
}

}  // namespace banyan
