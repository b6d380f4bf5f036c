// A publisher's rank or a subscriber, as its feed knows it.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "net/control/documents.h"
#include "scheduler/peer.h"

namespace banyan::scheduler {

struct FeedPeer {
  // What a subscriber takes of the versions with one manifest. Both are digests.
  struct Selection {
    uint64_t manifest = 0;
    uint64_t selection = 0;
  };

  bool subscribes() const { return peer->role() == proto::ROLE_SUBSCRIBER; }
  bool answers() const { return open_calls == 0; }
  const proto::Holding* Find(uint64_t stamp) const {
    const auto found = std::ranges::find(
        holdings, stamp, [](const proto::Holding& holding) { return holding.version().stamp(); });
    return found == holdings.end() ? nullptr : &*found;
  }
  uint64_t newest_stamp() const { return holdings.empty() ? 0 : holdings.back().version().stamp(); }
  bool unconfirmed() const { return !holdings.empty() && holdings.back().unconfirmed(); }
  // It is the version that changes may be sent against, or 0.
  uint64_t base() const { return newest_stamp() == useless_base ? 0 : newest_stamp(); }
  // Whether this holder has all that a subscriber with that selection takes.
  bool Serves(uint64_t selection) const {
    return holdings.back().selection() == 0 || holdings.back().selection() == selection;
  }

  void Tell(SchedulerOutlet& outlet, proto::FeedOrder order) const {
    proto::SchedulerMessage message;
    *message.mutable_feed() = std::move(order);
    outlet.Send(peer->id, std::move(message));
  }

  PeerPtr peer;
  std::vector<proto::Holding> holdings;  // The oldest first.
  proto::FeedRequest::Holdings said;     // This is its last, without the versions.
  // Whatever is packed must be told at once, and all that comes must be unpacked in order.
  net::RecentDocuments sent = net::RecentDocuments::FromScheduler();
  net::RecentDocuments received = net::RecentDocuments::ToScheduler();
  // One that leaves a call unanswered may be frozen, and is left out of everything meanwhile.
  // Its first holdings count as an answer.
  uint32_t open_calls = 1;
  // Calls wait so many times longer for it, since it has been late. Otherwise one that is always a
  // little too slow would never take part.
  double slowness = 1;
  bool introduced = false;

  // These two are a publisher's.
  std::optional<proto::FeedRequest::Offer> offer;
  net::Document share;

  // The rest are a subscriber's.
  bool receiving = false;
  uint64_t called_for = 0;  // This is the manifest of its last call.
  Selection selected;
  uint64_t useless_base = 0;  // Changes to this version of its own have left it lacking.
  // It is set for one that data has failed to reach. It is served alone, so that it holds up
  // nobody.
  std::optional<absl::Time> alone_from;
};

using FeedPeerPtr = std::shared_ptr<FeedPeer>;
using FeedPeers = std::vector<FeedPeerPtr>;

}  // namespace banyan::scheduler
