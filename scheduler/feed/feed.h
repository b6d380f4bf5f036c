// A Feed, at the scheduler, makes versions of its publishers' offers, and sees that every
// subscriber gets the newest. All that it knows of versions is what its members say they hold, so a
// restarted scheduler knows as much. The scheduler owns it and hands it its members' messages.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "absl/container/btree_map.h"
#include "scheduler/feed/committer.h"
#include "scheduler/feed/delivery.h"

namespace banyan::scheduler {

class Feed {
 public:
  Feed(Cluster& cluster, std::string name) : cluster_(cluster), name_(std::move(name)) {}

  // An error refuses this peer.
  absl::Status Add(const PeerPtr& peer);
  void Remove(const Peer& peer) { members_.erase(peer.id); }
  absl::Status OnRequest(const Peer& from, const proto::FeedRequest& request, absl::Time now);
  // The scheduler calls Advance after any event, and otherwise at the time that it returns.
  absl::Time Advance(absl::Time now);

  Delivery* FindDelivery(JobId id) const;
  // Returns a present publisher that keeps this one out, or null.
  PeerPtr RivalOf(const proto::Registration& publisher) const;
  bool empty() const;
  void Describe(proto::Status::Feed& out) const;

 private:
  // One delivery of each kind may be under way. Changes have one for the subscribers that are least
  // behind and one for those that are most, so that neither keeps the other waiting.
  enum Kind { kChanges, kOldestChanges, kWhole, kAlone, kKinds };
  struct Slot {
    AudienceFinder finder;
    std::unique_ptr<Delivery> delivery;
    int failures = 0;  // So many deliveries in a row have failed.
    absl::Time free_at = absl::InfinitePast();
  };

  FeedPeers Publishers() const;
  absl::Status OnHoldings(FeedPeer& member, const proto::FeedRequest::Holdings& holdings);
  absl::Status OnOffer(FeedPeer& member, const proto::FeedRequest::Offer& offer);
  absl::Status OnPresent(FeedPeer& member, const proto::FeedRequest::Present& present);
  // Returns the publisher's ranks if all hold their parts of the version, and otherwise none.
  FeedPeers PartsOf(uint64_t stamp) const;
  // Returns the newest version of which members hold every byte.
  std::optional<proto::Version> Newest() const;
  // Sees that `manifest_` comes to be the version's, and returns when to call again.
  absl::Time FindManifest(const proto::Version& newest, absl::Time now);
  absl::Time AdvanceSlot(Kind kind, const std::optional<proto::Version>& newest, absl::Time now);
  // Leaves the sinks empty where there is nothing to do.
  Delivery::Terms Choose(Kind kind, const proto::Version& version, absl::Time now) const;
  void WithdrawSucceeded();
  void Confirm(const proto::Version& newest);
  proto::FeedOrder::Reach Reach(const std::optional<proto::Version>& newest) const;

  Cluster& cluster_;
  const std::string name_;
  absl::btree_map<MemberId, std::shared_ptr<FeedPeer>> members_;
  std::array<Slot, kKinds> slots_;
  uint64_t deliveries_ = 0;
  Committer committer_{cluster_.outlet};
  net::Document manifest_;
  uint64_t asked_ = 0;  // The feed has asked so often for a manifest.
  absl::Time ask_again_at_ = absl::InfinitePast();
  std::string wait_reason_;
  // Subscribers that have ended with an error are kept by node, and count as behind for a while.
  struct Casualty {
    std::string cause;
    absl::Time at;
  };
  absl::btree_map<std::string, Casualty> casualties_;
  std::string told_reach_;
};

}  // namespace banyan::scheduler
