// A Leg is the part of a delivery for one audience. It has its own sources, trees and grant.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scheduler/feed/audiences.h"
#include "scheduler/feed/feed_peer.h"
#include "scheduler/transfer_plan.h"

namespace banyan::scheduler {

class Leg {
 public:
  // The feed's name outlives the leg.
  Leg(Cluster& cluster, JobId id, const std::string& feed, Audience audience, FeedPeers sources,
      FeedPeers sinks);

  JobId id() const { return id_; }
  const Audience& audience() const { return audience_; }
  const FeedPeers& sources() const { return sources_; }

  // A source says how many of the audience's bytes it has.
  void OnHeld(const FeedPeer& source, uint64_t bytes);
  // Plans its trees, and asks for `part` of the feed's bandwidth.
  absl::Status Plan(double part, bool fits_probes, absl::Time now);
  void OnShare(double share);
  // Has the sources begin once the leg has a grant, and renews the grant.
  absl::Status Advance(uint64_t stamp, uint64_t base, absl::Time now);
  // Once all sources have sent their bytes, other legs may have its bandwidth.
  void OnSent(absl::Time now);
  bool LostRelay() const;
  void End();

  // After a fault, OnBroken and Judge find what is to blame. Judge returns when to call again.
  void OnBroken(const proto::Broken& broken, absl::Time now);
  std::optional<absl::Time> Judge(absl::Time now);

 private:
  JobShape ShapeFor(const FeedPeers& sinks) const;
  // Returns null for a relay.
  FeedPeer* MemberAt(const TreeVertex& vertex) const;
  TransferPlan::MemberAt Members() const;
  void SendShare() const;

  Cluster& cluster_;
  const JobId id_;
  const std::string& feed_;
  const Audience audience_;
  FeedPeers sources_;
  std::vector<uint64_t> held_;  // Each source has so many bytes.
  const FeedPeers sinks_;
  TransferPlan plan_{cluster_, {id_, net::Purpose::kDelivery}};
  std::optional<double> share_;
  std::optional<size_t> sending_;  // Once the sources have begun, so many are still sending.
};

}  // namespace banyan::scheduler
