// A PinnedRing hands out payloads of any size from a ring buffer of pinned memory. Space comes back
// when the oldest are dropped. One thread uses the ring, and its payloads keep it alive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "gpu/device.h"
#include "memory/payload.h"

namespace banyan::gpu {

class PinnedRing {
 public:
  static constexpr size_t kBytes = size_t{32} << 20;

  static absl::StatusOr<PinnedRing> Create(Device& device, size_t bytes = kBytes);

  // Returns a payload that is aligned to 256 bytes, or an empty one if there is no room.
  memory::Payload Take(size_t size);
  bool Holds(const memory::Payload& payload) const;

 private:
  class Whole;
  class Slot;

  explicit PinnedRing(memory::Payload whole) : whole_(std::move(whole)) {}

  memory::Payload whole_;
};

}  // namespace banyan::gpu
