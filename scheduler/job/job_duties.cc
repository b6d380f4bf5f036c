// This part of Job acts between regroupings: it passes on grants, saves, and lets members go.
#include <algorithm>

#include "base/status.h"
#include "net/control/registration.h"
#include "scheduler/job/job.h"

namespace banyan::scheduler {

bool Job::WantsRegrouping(absl::Time now) const {
  const Roster& roster = job_.roster;
  const net::IndexSet ranks = net::RanksOf(job_.membership);
  const uint32_t members = ranks.Without(roster.left()).size();
  const auto is_newcomer = [&](const auto& entry) {
    return entry.second->declared() && !ranks.Contains(entry.first) &&
           (!Exclusions::IsAside(*entry.second, now) ||
            members < roster.options().workers_to_continue());
  };
  if (roster.workers().size() > members && std::ranges::any_of(roster.workers(), is_newcomer))
    return true;
  if (regrouping_.WantsMove()) return true;
  if (may_skip_workers()) {
    // Rounds go on after some have left, and one that waits for all must know who remains.
    if (members < ranks.size() && trees_.round_wanted()) return true;
    if (!roster.workers().empty() && job_.membership.detached() != roster.detached().Encoded())
      return true;
  }
  const size_t excused = departures_.Excused().Without(ranks).size();
  if (ranks.size() + excused < roster.options().workers_to_continue() && !departures_.Deserted() &&
      !regrouping_.winding_down())
    return true;
  return !departures_.begun() && regrouping_.WantsStandby(now);
}

// Trees that were still opening when a worker left may never reach those below it, who then have
// nothing to report.
bool Job::MayHaveUnreachedWorkers() const {
  return proven_membership_ != regrouping_.count() && !job_.roster.workers().empty() &&
         net::RanksOf(job_.membership).Intersects(job_.roster.left());
}

absl::Time Job::AdvanceStragglers(absl::Time now) {
  if (!may_skip_workers() || !job_.seeded || regrouping_.stage() == Stage::kNotBegun)
    return absl::InfiniteFuture();
  for (const PeerPtr& worker : stragglers_.Advance(now)) {
    regrouping_.Forget(*worker);
    hop_failures_.Clear();
    regrouping_.Request();
  }
  return stragglers_.wake();
}

absl::StatusOr<absl::Time> Job::AdvanceDuties(absl::Time now) {
  const bool running = regrouping_.stage() == Stage::kRunning;
  const bool quiet = !running || trees_.between_rounds();
  // Where rounds may skip workers, one that is leaving still passes the rounds of others.
  if (running && quiet && may_skip_workers()) departures_.DismissLeavers();
  if (running && regrouping_.winding_down() && trees_.round_wanted() && !departures_.Deserted()) {
    regrouping_.OnRoundWanted();
    regrouping_.Request();
    return absl::InfiniteFuture();
  }
  if (running && !departures_.begun()) regrouping_.resharding().FollowNetwork(now);
  bool regroups = running && quiet && WantsRegrouping(now);
  if (workers_gone_ || (running && !regroups && !may_skip_workers())) departures_.DismissLeavers();
  regroups |= running && quiet && MayHaveUnreachedWorkers();
  if (running && quiet && !regroups && may_skip_workers()) stragglers_.ServeFetches();
  absl::Time wake = AdvanceSaves(quiet, now);
  if (const absl::Time retry = regrouping_.exclusions().retry_at(); retry > now)
    wake = std::min(wake, retry);
  if (Finished() || regrouping_.stage() != Stage::kRunning) return wake;

  const bool held = DrainDeadline() != absl::InfiniteFuture() || saves_.holds() ||
                    (regrouping_.WantsMove() && saves_.busy());
  if (!regroups || held) {
    if (trees_.round_wanted() && quiet && departures_.Deserted()) return departures_.Desertion();
    absl::Status status = trees_.Advance(held, GrantMayStand() ? saves_.NextDueRounds() : 0);
    if (status.ok()) return wake;
    if (!absl::IsUnavailable(status)) return status;
  }
  regrouping_.Request();
  return wake;
}

// A job with too few workers may end the round that it is in, and no other.
bool Job::GrantMayStand() const {
  return !may_skip_workers() &&
         net::RanksOf(job_.membership).size() >= job_.roster.options().workers_to_continue();
}

absl::Time Job::DrainDeadline() const {
  absl::Time since = save_asked_at_;
  for (const PeerPtr& server : job_.roster.servers()) {
    if (server->draining_since && Roster::AssignedShard(*server, job_.roster.shards))
      since = std::min(since, *server->draining_since);
  }
  return since + net::kTimeToDrain;
}

absl::Time Job::AdvanceSaves(bool quiet, absl::Time now) {
  const bool running = regrouping_.stage() == Stage::kRunning;
  const absl::Time deadline = DrainDeadline();
  const bool stops = now >= deadline || (quiet && deadline != absl::InfiniteFuture()) || Finished();
  absl::Time wake = stops ? absl::InfiniteFuture() : deadline;
  std::optional<absl::Status> saved = absl::OkStatus();
  if (running || regrouping_.shards_whole()) {
    using Urge = Saves::Urge;
    const Urge usual = quiet ? Urge::kIfDue : Urge::kIfAsked;
    wake = std::min(wake, saves_.Advance(stops || !running ? Urge::kNow : usual, now));
    saved = saves_.outcome();
  } else if (keeps_checkpoints()) {
    saved = absl::UnavailableError(regrouping_.DescribeWait());
  }
  if (!stops) saved.reset();
  if (saved) save_asked_at_ = absl::InfiniteFuture();
  if (!Finished()) {
    DismissDrained(saved);
  } else if (saved) {
    End(WithContext(*saved, "its last rounds are in no checkpoint"));
  }
  return wake;
}

void Job::DismissDrained(const std::optional<absl::Status>& saved) {
  const Roster& roster = job_.roster;
  for (const PeerPtr& server : std::vector(roster.servers())) {
    const std::optional<uint32_t> shard = Roster::AssignedShard(*server, roster.shards);
    if (!server->draining_since || (shard && !saved)) continue;
    const PeerPtr standby = shard ? roster.Holder(roster.standbys[*shard]) : nullptr;
    const bool kept = !shard || !saved || (standby && !standby->draining_since);
    job_.SendEnded(
        *server, kept ? absl::OkStatus() : WithContext(*saved, "stopped without a new checkpoint"));
    OnLost(*server, "was stopped");
  }
}

bool Job::saving() const {
  return saves_.busy() || save_asked_at_ != absl::InfiniteFuture() ||
         std::ranges::any_of(job_.roster.servers(), [](const PeerPtr& server) {
           return server->draining_since.has_value();
         });
}

}  // namespace banyan::scheduler
