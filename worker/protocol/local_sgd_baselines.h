// LocalSgdBaselines keeps the value that each merged tensor had when the caller last received it. A
// merge pushes the difference as a gradient, so the shards' optimizer becomes the outer one.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "net/wire/index_set.h"
#include "worker/protocol/copies.h"

namespace banyan::worker {

class LocalSgdBaselines {
 public:
  // The copies must outlive the baselines.
  LocalSgdBaselines(Copies& copies, const net::IndexSet& merged);

  bool empty() const { return baselines_.empty(); }
  // Wraps `done`, so that the call's result becomes its tensor's base.
  Completion Keep(const Call& call, Completion done) const;
  // Hands on the calls that this one stands for. Those of a merge wait for the copies' queue.
  void Expand(Call call, const std::function<void(Call)>& add) const;

 private:
  using Baseline = std::shared_ptr<std::byte[]>;  // NOLINT(modernize-avoid-c-arrays)

  // Writes a piece of the base less the merge's values.
  absl::Status Subtract(const Call& merge, std::byte* difference, uint64_t offset,
                        uint64_t bytes) const;

  Copies& copies_;
  absl::flat_hash_map<uint32_t, Baseline> baselines_;
};

}  // namespace banyan::worker
