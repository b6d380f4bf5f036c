#include "worker/protocol/local_sgd_baselines.h"

#include <array>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/sum.h"
#include "worker/protocol/step.h"

namespace banyan::worker {

// The declaration gives each baseline its first value.
LocalSgdBaselines::LocalSgdBaselines(Copies& copies, const net::IndexSet& merged)
    : copies_(copies) {
  for (uint32_t tensor = 0; tensor < copies.model().tensors.size(); ++tensor) {
    const uint64_t bytes = copies.model().tensors[tensor].bytes();
    if (merged.Contains(tensor) && bytes > 0) baselines_[tensor] = Baseline(new std::byte[bytes]);
  }
}

Completion LocalSgdBaselines::Keep(const Call& call, Completion done) const {
  const auto found = baselines_.find(call.tensor);
  if (found == baselines_.end()) return done;
  // Once the copies are gone, every call ends with an error.
  return [&copies = copies_, base = found->second.get(), tensor = call.tensor, data = call.data,
          done = std::move(done)](const absl::Status& status) mutable {
    status.ok() ? copies.Transfer(tensor, data, base, std::move(done)) : done(status);
  };
}

void LocalSgdBaselines::Expand(Call call, const std::function<void(Call)>& add) const {
  const bool values = call.kind != CallKind::kAllReduce && Downloads(call.kind);
  if (values) call.done = Keep(call, std::move(call.done));
  if (call.kind != CallKind::kMerge) return add(std::move(call));

  // A merge that fails must not leave a difference in the caller's weights.
  const auto both = std::make_shared<Step>();
  both->done = std::move(call.done);
  const absl::StatusOr<Copy> difference = copies_.Take(call.tensor);
  if (!difference.ok()) return copies_.queue()->Fail(both->status = difference.status());
  const auto pull =
      std::make_shared<Call>(CallKind::kPull, call.tensor, call.data, Holding(both), call.gpu);
  copies_.queue()->Add(
      copies_.model().tensors[call.tensor].bytes(),
      [this, pull, out = difference->get()](uint64_t offset, uint64_t bytes) {
        return Subtract(*pull, out, offset, bytes);
      },
      [this, pull, add, copy = *difference](const absl::Status& status) {
        if (!status.ok()) return pull->done(status);
        Call push = copies_.CallOn(CallKind::kPush, pull->tensor, copy);
        add(std::move(*pull));
        add(std::move(push));
      });
}

absl::Status LocalSgdBaselines::Subtract(const Call& merge, std::byte* difference, uint64_t offset,
                                         uint64_t bytes) const {
  const kernels::ElementType type = copies_.model().tensors[merge.tensor].type;
  const std::byte* values = static_cast<const std::byte*>(merge.data) + offset;
  std::vector<std::byte> staged(merge.gpu != nullptr ? bytes : 0);
  BANYAN_RETURN_IF_ERROR(copies_.Transfer(merge.tensor, values, staged.data(), staged.size()));
  const std::array<kernels::Term, 2> terms = {{{baselines_.at(merge.tensor).get() + offset, 1},
                                               {staged.empty() ? values : staged.data(), -1}}};
  kernels::WeightedSum(type, terms, staged.empty() ? difference + offset : staged.data(),
                       bytes / kernels::ElementSize(type));
  return copies_.Transfer(merge.tensor, staged.data(), difference + offset, staged.size());
}

}  // namespace banyan::worker
