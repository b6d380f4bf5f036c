#include "scheduler/collective/world.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "net/control/registration.h"
#include "scheduler/job/job.h"

namespace banyan::scheduler {

World::World(Cluster& cluster, const proto::Registration& first)
    : cluster_(cluster),
      name_(NameOf(first)),
      rank_states_(net::JobOptions::Of(first.options()).workers()) {}

std::string World::NameOf(const proto::Registration& registration) {
  return absl::StrFormat("%s (world %016x)", registration.job(), net::WorldOf(registration));
}

absl::Status World::Add(const PeerPtr& peer) {
  if (peer->options.workers() != rank_states_.size()) {
    return Invalid("rank ", peer->rank(), " counts ", peer->options.workers(),
                   " ranks, and those that came before it count ", rank_states_.size());
  }
  RankState& state = rank_states_[peer->rank()];
  if (state.peer && state.peer->identity() != peer->identity()) {
    return absl::AlreadyExistsError(
        absl::StrCat("rank ", peer->rank(), " of job ", Quoted(peer->registration.job()),
                     " was taken by a process on ", state.peer->node(),
                     "; start all ranks again together, or give each program its own --job"));
  }
  state = {.peer = peer};
  for (auto& [id, entry] : groups_) entry.group->OnBack(peer->rank());
  TouchAll();
  return absl::OkStatus();
}

void World::OnLost(const Peer& peer, std::string_view how) {
  if (peer.rank() >= rank_states_.size() || rank_states_[peer.rank()].peer.get() != &peer) return;
  rank_states_[peer.rank()].how_lost = how;
  TouchAll();
}

void World::TouchAll() {
  for (auto& [id, entry] : groups_) entry.due = absl::InfinitePast();
  due_ = absl::InfinitePast();
}

absl::Status World::Open(JobId id, const proto::GroupRequest::Ready& ready) {
  const std::set<Rank> distinct(ready.ranks().begin(), ready.ranks().end());
  if (distinct.size() < 2 || distinct.size() > net::kMaxShards ||
      std::cmp_not_equal(distinct.size(), ready.ranks_size()) ||
      *distinct.rbegin() >= rank_states_.size()) {
    return net::ProtocolError("a group's ranks are out of range");
  }
  if (groups_.size() >= kMaxGroupsInWorld) return LimitReached(kMaxGroupsInWorld, "open groups");
  groups_[id].group = std::make_unique<Group>(
      cluster_, id, name_, rank_states_, std::vector(ready.ranks().begin(), ready.ranks().end()));
  return absl::OkStatus();
}

absl::Status World::OnRequest(const Peer& peer, const proto::GroupRequest& request,
                              absl::Time now) {
  const JobId id{request.group()};
  if (request.has_ready() && !groups_.contains(id))
    BANYAN_RETURN_IF_ERROR(Open(id, request.ready()));
  Group* const group = Touch(id);
  return group == nullptr ? absl::OkStatus() : group->OnRequest(peer, request, now);
}

Group* World::Touch(JobId id) {
  const auto found = groups_.find(id);
  if (found == groups_.end()) return nullptr;
  due_ = found->second.due = absl::InfinitePast();
  return found->second.group.get();
}

absl::Time World::Advance(absl::Time now) {
  if (now < due_) return due_;
  for (RankState& state : rank_states_) {
    if (state.has_gone()) state.gone_at = std::min(state.gone_at, now);
  }
  due_ = absl::InfiniteFuture();
  for (auto& [id, entry] : groups_) {
    if (entry.due <= now) entry.due = entry.group->Advance(now);
    due_ = std::min(due_, entry.due);
  }
  std::erase_if(groups_, [](const auto& entry) { return entry.second.group->forgotten(); });
  return due_;
}

bool World::empty() const { return std::ranges::none_of(rank_states_, &RankState::connected); }

void World::Describe(proto::Status::Job& out) const {
  out.set_name(name_);
  out.set_workers(rank_states_.size());
  out.set_state("running");
  for (const RankState& state : rank_states_) {
    if (!state.peer) continue;
    out.set_attempt(state.peer->registration.attempt());
    out.set_routing(RoutingName(state.peer->options.routing()));
    proto::Status::Member& member = *out.add_members();
    DescribeMember(*state.peer, member);
    member.set_role(proto::ROLE_WORKER);
    member.set_index(state.peer->rank());
    member.set_left(!state.connected());
  }
  out.set_detail(Counted(groups_.size(), "group") + " in use");
  for (const auto& [id, entry] : groups_) entry.group->Describe(out);
}

const JobPlan* World::FirstPlan() const {
  for (const auto& [id, entry] : groups_) {
    if (cluster_.fabric.HasPlan(id)) return &cluster_.fabric.plan(id);
  }
  return nullptr;
}

}  // namespace banyan::scheduler
