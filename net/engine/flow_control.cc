#include "net/engine/flow_control.h"

#include <algorithm>

namespace banyan::net {
namespace {

// A sender that was woken late may make up this much lost time in a burst.
constexpr absl::Duration kCatchUp = absl::Milliseconds(8);
// At a round's start a sender has lost no time, and all of a host's trees burst at once. A short
// queue on the link is enough to cover small delays.
constexpr absl::Duration kHeadStart = absl::Milliseconds(4);

}  // namespace

void Pacer::Spend(const Frame& frame, std::optional<Rate> rate, absl::Time now) {
  if (!rate || !frame.carries_tensor()) return;
  free_at_ =
      std::max(free_at_, now - (std::exchange(starts_round_, false) ? kHeadStart : kCatchUp)) +
      rate->TimeFor(static_cast<double>(frame.wire_bytes()));
}

}  // namespace banyan::net
