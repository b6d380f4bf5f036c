// A FeedPeer is a publisher's rank or a subscriber, as its feed knows it.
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
  // A Selection is what a subscriber takes of the versions with one manifest. Both are digests.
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
  // Returns the stamp of the version that changes may be sent against, or 0.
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
  std::vector<proto::Holding> holdings;  // The oldest comes first.
  proto::FeedRequest::Holdings said;     // The member last sent this, less the versions.
  // Whatever is packed must be told at once, and all that comes must be unpacked in order.
  net::RecentDocuments sent = net::RecentDocuments::FromScheduler();
  net::RecentDocuments received = net::RecentDocuments::ToScheduler();
  // A member that leaves a call unanswered may be frozen, and is left out of everything meanwhile.
  // Its first holdings count as an answer.
  uint32_t open_calls = 1;
  // Calls wait so many times longer for a member that has been late. Otherwise one that is always a
  // little too slow would never take part.
  double slowness = 1;
  bool introduced = false;

  // Only a publisher has the next two fields.
  std::optional<proto::FeedRequest::Offer> offer;
  net::Document share;

  // Only a subscriber has the remaining fields.
  bool receiving = false;
  uint64_t called_for = 0;  // The subscriber's last call had the manifest with this digest.
  Selection selected;
  uint64_t useless_base = 0;  // Changes against this stamp have left the subscriber lacking.
  // A subscriber that data has failed to reach is served alone from this time on, so that it holds
  // up nobody.
  std::optional<absl::Time> alone_from;
};

using FeedPeerPtr = std::shared_ptr<FeedPeer>;
using FeedPeers = std::vector<FeedPeerPtr>;

}  // namespace banyan::scheduler
