// The limit on the memory that this process may register, which is `ulimit -l`.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "base/units.h"

namespace banyan::net {

// Tensors take up to half of the limit. The other half holds a job's windows and idle buffers,
// which count again for each card that they are registered with.
inline constexpr uint64_t kLockedMemoryForCard = 512 * kMiB;

// Returns nothing where there is no limit, or the process is exempt.
std::optional<uint64_t> LockedMemoryLimit();

// Returns the bytes that count against the limit now, whichever library registered them.
uint64_t PinnedBytes();

// An error states the limit, the need and the remedy.
absl::Status CheckLockedMemory(uint64_t needed_bytes);

}  // namespace banyan::net
