// A Committer makes versions of the offers of a publisher's ranks, and sees that each is of one
// call at all of them. Its methods take the ranks that are there, in order.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scheduler/feed/feed_peer.h"
#include "scheduler/feed/version_layout.h"

namespace banyan::scheduler {

uint32_t RanksOf(const FeedPeer& publisher);
// Without a launcher, the publishers that one process opens are of one run.
const std::string& LaunchOf(const FeedPeer& publisher);

class Committer {
 public:
  // The outlet outlives the committer.
  explicit Committer(SchedulerOutlet& outlet) : outlet_(outlet) {}

  // Answers the offers whose turn some rank has passed.
  void DropStaleOffers(const FeedPeers& ranks) const;
  void Reject(FeedPeer& member, const absl::Status& cause) const;
  // Answers the offers if all ranks have made one. `latest` is the newest version that anybody
  // holds.
  void Commit(FeedPeers ranks, const proto::Version& latest);

  // Returns the last version's manifest, or null.
  const net::Document* manifest() const { return layout_ ? &layout_->manifest() : nullptr; }

 private:
  absl::Status CheckInStep(const FeedPeers& ranks) const;
  absl::StatusOr<const VersionLayout*> LayOut(const FeedPeers& ranks,
                                              std::span<const proto::FeedRequest::Offer> offers);

  SchedulerOutlet& outlet_;
  std::optional<VersionLayout> layout_;
  proto::Version last_;
  std::vector<std::string> processes_;  // The last version had these in its ranks.
};

}  // namespace banyan::scheduler
