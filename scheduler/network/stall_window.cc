#include "scheduler/network/stall_window.h"

#include <algorithm>

namespace banyan::scheduler {
namespace {

// A receiver that was busy for this part of a stall may have caused it.
constexpr double kTooBusy = 0.7;

}  // namespace

void StallWindow::Add(const Peer& peer, const proto::Report& report,
                      const std::vector<proto::Report::Outflow>& outflows) {
  Load& load = loads_[peer.id];
  load.busy += absl::Seconds(report.busy_seconds() - peer.report.busy_seconds());
  load.late += absl::Seconds(report.late_seconds() - peer.report.late_seconds());
  for (const proto::Report::Outflow& outflow : outflows) {
    Hop& hop = hops_[{peer.node(), outflow.to()}];
    hop.bytes += static_cast<double>(outflow.delivered_bytes());
    absl::Duration& stalled = hop.stalls[{peer.id, outflow.connection()}];
    stalled += absl::Seconds(outflow.stalled_seconds());
    longest_stall_ = std::max(longest_stall_, stalled);
  }
}

StallWindow::Load StallWindow::LoadAt(const std::string& node, const MembersByNode& members) const {
  constexpr Load kAbsent{absl::InfiniteDuration(), absl::InfiniteDuration()};
  const auto found = members.find(node);
  if (found == members.end()) return kAbsent;
  Load most;
  for (const PeerPtr& peer : found->second) {
    if (peer->owes_report()) return kAbsent;
    if (const auto load = loads_.find(peer->id); load != loads_.end())
      most = {std::max(most.busy, load->second.busy), std::max(most.late, load->second.late)};
  }
  return most;
}

std::vector<HopTraffic> StallWindow::Hops(const MembersByNode& members) const {
  std::vector<HopTraffic> hops;
  for (const auto& [ends, hop] : hops_) {
    absl::Duration stalled;
    for (const auto& [connection, own] : hop.stalls) stalled = std::max(stalled, own);
    if (stalled > absl::ZeroDuration()) {
      const Load receiver = LoadAt(ends.second, members);
      const absl::Duration late = std::max(receiver.late, LoadAt(ends.first, members).late);
      stalled = receiver.busy > stalled * kTooBusy || late >= stalled ? absl::ZeroDuration()
                                                                      : stalled - late;
    }
    hops.push_back({ends.first, ends.second, hop.bytes, stalled});
  }
  return hops;
}

}  // namespace banyan::scheduler
