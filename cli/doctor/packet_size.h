// MeasurePacketSizes finds whether a path carries the packets that TCP would put on it. If the path
// silently drops large ones, connections open and small messages pass, but data never does.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace banyan::doctor {

// Both are sizes of IP packets, in bytes.
struct PacketSizes {
  uint32_t sent = 0;     // The two ends have agreed on this as the largest size.
  uint32_t arrived = 0;  // Of a few usual sizes, this is the largest that got through, or 0.
};

// The far end is one of Banyan's ports. Only its kernel takes part, by acknowledging one segment on
// each of a few connections. The call fails if any of those does not open.
absl::StatusOr<PacketSizes> MeasurePacketSizes(const std::string& host, uint16_t port);

}  // namespace banyan::doctor
