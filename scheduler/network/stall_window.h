// A StallWindow adds up members' reports of what their hops have delivered, until there is enough
// to judge links by. It is a plain value.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/network/slow_links.h"
#include "scheduler/peer.h"

namespace banyan::scheduler {

class StallWindow {
 public:
  // Each outflow has what is new since the peer's last report. The report's own times are compared
  // with `peer.report`, which must not have been replaced yet.
  void Add(const Peer& peer, const proto::Report& report,
           const std::vector<proto::Report::Outflow>& outflows);
  absl::Duration longest_stall() const { return longest_stall_; }

  // A process that is paused or busy stops acknowledging, which looks like a slow link to its peer.
  // So a stall counts only as far as the members at both ends were awake.
  std::vector<HopTraffic> Hops(const MembersByNode& members) const;

 private:
  struct Load {
    absl::Duration busy;
    absl::Duration late;
  };
  struct Hop {
    double bytes = 0;
    // The stalls are keyed by member and connection.
    std::map<std::pair<MemberId, uint64_t>, absl::Duration> stalls;
  };

  Load LoadAt(const std::string& node, const MembersByNode& members) const;

  std::map<std::pair<std::string, std::string>, Hop> hops_;
  std::map<MemberId, Load> loads_;
  absl::Duration longest_stall_;
};

}  // namespace banyan::scheduler
