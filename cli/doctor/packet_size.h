// Finds whether a path carries the packets that TCP would put on it. Where it drops large ones and
// tells nobody, connections open and small messages pass, but data never does.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace banyan::doctor {

// Both are sizes of IP packets, in bytes.
struct PacketSizes {
  uint32_t sent = 0;     // This is the largest that the two ends have agreed on.
  uint32_t arrived = 0;  // This is the largest of a few usual sizes that got through, or 0.
};

// The far end is one of Banyan's ports. Only its kernel takes part, by acknowledging one segment on
// each of a few connections. It fails where none opens.
absl::StatusOr<PacketSizes> MeasurePacketSizes(const std::string& host, uint16_t port);

}  // namespace banyan::doctor
