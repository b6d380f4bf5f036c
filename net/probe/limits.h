// What a member spends on one probe at most, whatever it is told.
#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "base/units.h"

namespace banyan::net {

// An order's further addresses get no answer.
inline constexpr int kMaxTraces = 8;
inline constexpr absl::Duration kMaxTraceTime = absl::Milliseconds(250);

inline constexpr uint64_t kMaxBurstBytes = 128 * kMiB;
inline constexpr absl::Duration kMaxBurst = absl::Milliseconds(200);
// A burst goes without the flows that take longer to connect.
inline constexpr absl::Duration kMaxBurstDial = absl::Milliseconds(300);
// A burst's sender waits this long for what is still queued on the way.
inline constexpr absl::Duration kMaxBurstDrain = absl::Milliseconds(300);

}  // namespace banyan::net
