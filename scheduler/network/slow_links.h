// Finds the links that deliver less than may be booked on them, from how long hops have waited for
// the network. It is a pure function.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "planning/planner/network.h"

namespace banyan::scheduler {

// HopTraffic is all that one node has sent to another in some stretch of time.
struct HopTraffic {
  std::string from;
  std::string to;
  double bytes = 0;
  absl::Duration stalled;  // The hop waited this long for the network, and not for a process.
};

// A shorter stall may be one lost packet, for which TCP waits 200 ms.
inline constexpr absl::Duration kMinStall = absl::Milliseconds(300);

struct SlowLink {
  planning::ResourceId link = 0;
  Rate delivered;
  size_t hop = 0;  // The hop at this position in the list has stalled on the link.
  // So many links, this one included, would explain the same hops equally well.
  size_t suspects = 1;
};

// A hop that stalls is in order if some link on its way was full. Otherwise the blame falls on the
// links that most such hops share, and that no other hop has crossed freely. A hop that crosses a
// derated link blames no other. A link's rate is all that it carried, over the time of the stall,
// so any error is in the link's favour.
std::vector<SlowLink> FindSlowLinks(const planning::Network& network,
                                    std::span<const HopTraffic> hops);

// Switches hash a hop's flows onto its equal-cost paths, and nobody sees which. Returns the links
// of such paths that most of these hops could have taken, one of which is likely to be slow.
std::vector<planning::ResourceId> SharedHashedLinks(const planning::Network& network,
                                                    std::span<const HopTraffic> hops);

}  // namespace banyan::scheduler
