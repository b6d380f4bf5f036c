// This part of Scheduler passes events on to its worlds.
#include <algorithm>

#include "base/status.h"
#include "scheduler/scheduler.h"

namespace banyan::scheduler {

absl::Status Scheduler::JoinWorld(const PeerPtr& peer) {
  const std::string name = World::NameOf(peer->registration);
  // A name that all have left is free for the next run.
  if (worlds_.contains(name) && worlds_.at(name).empty() &&
      MemberId{peer->identity()} == peer->id) {
    worlds_.erase(name);
  }
  if (!worlds_.contains(name) && worlds_.size() >= kMaxJobs)
    return LimitReached(kMaxJobs, "worlds");
  World& world = worlds_.try_emplace(name, cluster_, peer->registration).first->second;
  BANYAN_RETURN_IF_ERROR(world.Add(peer));
  cluster_.outlet.SendAssembled(peer->id);
  return absl::OkStatus();
}

World* Scheduler::WorldOf(const Peer& peer) {
  if (peer.role() != proto::ROLE_RANK) return nullptr;
  const auto found = worlds_.find(World::NameOf(peer.registration));
  return found == worlds_.end() ? nullptr : &found->second;
}

Group* Scheduler::TouchGroup(JobId id) {
  for (auto& [name, world] : worlds_) {
    if (Group* const group = world.Touch(id)) return group;
  }
  return nullptr;
}

absl::Time Scheduler::AdvanceWorlds(absl::Time now) {
  std::erase_if(worlds_, [](const auto& entry) { return entry.second.empty(); });
  absl::Time wake = absl::InfiniteFuture();
  for (auto& [name, world] : worlds_) wake = std::min(wake, world.Advance(now));
  return wake;
}

}  // namespace banyan::scheduler
