// One passage of one version, from members that hold it to subscribers that do not, on trees of its
// own. It is never repaired: after a fault, the Feed starts another for the bytes that are lacking.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "net/wire/byte_ranges.h"
#include "scheduler/transfer_plan.h"

namespace banyan::scheduler {

// A publisher's rank or a subscriber.
struct FeedPeer {
  PeerPtr peer;
  std::vector<proto::Holding> holdings;  // The oldest first.
  std::optional<proto::FeedRequest::Offer> offer;
  proto::FeedRequest::Holdings turns;  // A publisher's last, without the versions.
  // One that leaves a call unanswered may be frozen, and is left out of everything meanwhile.
  // Its first holdings count as an answer.
  uint32_t open_calls = 1;
  bool introduced = false;
  bool receiving = false;
  // It is set for one that data has failed to reach. It is served alone, so that it holds up
  // nobody.
  std::optional<absl::Time> alone_from;

  bool subscribes() const { return peer->role() == proto::ROLE_SUBSCRIBER; }
  const proto::Holding* Find(uint64_t stamp) const;
  uint64_t newest_stamp() const { return holdings.empty() ? 0 : holdings.back().version().stamp(); }
  bool unconfirmed() const { return !holdings.empty() && holdings.back().unconfirmed(); }
};

using FeedPeers = std::vector<std::shared_ptr<FeedPeer>>;

class Delivery {
 public:
  struct Terms {
    JobId id;
    std::string feed;
    proto::Version version;
    uint64_t base = 0;
    FeedPeers sources;
    FeedPeers sinks;
  };

  Delivery(Cluster& cluster, Terms terms, absl::Time now);
  Delivery(const Delivery&) = delete;
  Delivery& operator=(const Delivery&) = delete;
  ~Delivery();

  void OnPresent(const proto::FeedRequest::Present& present);
  void OnAdmission(const Admission& admission);
  void OnBroken(Peer& from, const proto::Broken& broken, absl::Time now);
  void BreakOff(std::string_view cause);
  // Returns when to call again, or nothing once it is over.
  std::optional<absl::Time> Advance(absl::Time now);

  const Terms& terms() const { return terms_; }
  // Why it waits, or has broken off.
  const std::string& trouble() const { return trouble_; }

 private:
  enum class Stage { kCalling, kAdmitting, kRunning, kBroken, kJudging };

  // How long a member that is not frozen may take to answer.
  absl::Duration patience() const { return cluster_.peer_timeout / 100; }
  std::vector<PeerPtr> Members() const;
  // Returns until when its plan should wait for its hosts to be probed.
  absl::Time AwaitProbes(absl::Time now);
  absl::Status Plan(absl::Time now);
  absl::StatusOr<JobShape> ShapeFor(const FeedPeers& sinks) const;
  // It is null for a relay.
  FeedPeer* MemberAt(const TreeVertex& vertex) const;
  absl::Status Launch();
  void SendShare() const;
  bool LostSomebody() const;
  void Judge(absl::Time now);
  void End();

  Cluster& cluster_;
  Terms terms_;
  TransferPlan plan_{cluster_, {terms_.id, net::Purpose::kDelivery}};
  Stage stage_ = Stage::kCalling;
  absl::Time due_;
  ProbeWait probe_wait_;
  net::ByteRanges lacking_;
  std::optional<double> share_;
  std::vector<TransferPlan::Hop> dead_hops_;
  std::string trouble_;
};

}  // namespace banyan::scheduler
