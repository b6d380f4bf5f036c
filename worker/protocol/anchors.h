// For local steps: the value that each merged tensor had when the caller last received it. A merge
// pushes the way from there as a gradient, so the shards' optimizer becomes the outer one.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "net/wire/index_set.h"
#include "worker/protocol/copies.h"

namespace banyan {

class Anchors {
 public:
  // The copies outlive it.
  Anchors(Copies& copies, const IndexSet& merged);

  // Wraps `done`, so that the call's result becomes its tensor's anchor.
  Completion Keep(const Call& call, Completion done) const;
  // Hands on the calls that this one stands for.
  absl::Status Expand(Call call, absl::FunctionRef<absl::Status(Call)> add) const;

 private:
  using Anchor = std::shared_ptr<std::vector<std::byte>>;

  // The anchor less the call's values.
  absl::StatusOr<Copy> Subtract(const Call& merge) const;

  Copies& copies_;
  absl::flat_hash_map<uint32_t, Anchor> anchors_;
};

}  // namespace banyan
