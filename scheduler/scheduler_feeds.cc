// This part of Scheduler passes events on to its feeds.
#include <algorithm>

#include "base/status.h"
#include "scheduler/scheduler.h"

namespace banyan::scheduler {

absl::Status Scheduler::JoinFeed(const PeerPtr& peer) {
  const std::string& name = peer->registration.job();
  if (!feeds_.contains(name) && feeds_.size() >= kMaxJobs) return LimitReached(kMaxJobs, "feeds");
  FeedEntry& entry = feeds_[name];
  if (!entry.feed) entry.feed = std::make_unique<Feed>(cluster_, name);
  entry.due = absl::InfinitePast();
  BANYAN_RETURN_IF_ERROR(entry.feed->Add(peer));
  cluster_.outlet.SendAssembled(peer->id);
  return absl::OkStatus();
}

absl::Status Scheduler::OnFeedRequest(const Peer& peer, const proto::FeedRequest& request,
                                      absl::Time now) {
  const auto entry = feeds_.find(peer.registration.job());
  if (entry == feeds_.end()) return absl::OkStatus();
  entry->second.due = absl::InfinitePast();
  return entry->second.feed->OnRequest(peer, request, now);
}

void Scheduler::LeaveFeed(const Peer& peer) {
  for (auto& [name, entry] : feeds_) {
    if (peer.role() != proto::ROLE_RELAY && name != peer.registration.job()) continue;
    entry.feed->Remove(peer);
    entry.due = absl::InfinitePast();
  }
}

Delivery* Scheduler::TouchDelivery(JobId id) {
  for (auto& [name, entry] : feeds_) {
    if (Delivery* delivery = entry.feed->FindDelivery(id)) {
      entry.due = absl::InfinitePast();
      return delivery;
    }
  }
  return nullptr;
}

absl::Time Scheduler::AdvanceFeeds(absl::Time now) {
  absl::Time wake = absl::InfiniteFuture();
  for (auto& [name, entry] : feeds_) {
    if (entry.due <= now) entry.due = entry.feed->Advance(now);
    wake = std::min(wake, entry.due);
    // A server that has the feed's name and no workers keeps the newest version.
    const auto job = jobs_.find(name);
    if (job == jobs_.end() || job->second->assembled()) continue;
    const Roster& roster = job->second->roster();
    if (!roster.workers().empty() || roster.servers().empty()) continue;
    const MemberId server = roster.servers().front()->id;
    if (std::exchange(entry.keeper, server) == server) continue;
    proto::SchedulerMessage message;
    message.mutable_feed()->set_keep(true);
    cluster_.outlet.Send(server, std::move(message));
  }
  absl::erase_if(feeds_, [](const auto& entry) { return entry.second.feed->empty(); });
  return wake;
}

}  // namespace banyan::scheduler
