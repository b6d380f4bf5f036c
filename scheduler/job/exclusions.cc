#include "scheduler/job/exclusions.h"

#include <algorithm>

#include "net/control/registration.h"

namespace banyan::scheduler {

PeerPtr Exclusions::Review(absl::Time now) {
  PeerPtr failed = hop_failures_.TakeUnreachable();
  if (failed && failed->connected() && failed->declared() && !failed->leaving &&
      HasEnoughWithout(failed.get())) {
    failed->unreachable.aside = true;
    job_.Log(absl::StrCat(BackOff(*failed, now), ": ", hop_failures_.cause()));
    hop_failures_.Clear();
  } else {
    failed = nullptr;
  }
  const bool needed = !HasEnoughWithout(nullptr);
  retry_at_ = absl::InfiniteFuture();
  for (const auto& [rank, worker] : job_.roster.workers()) {
    Suspect& suspect = worker->unreachable;
    suspect.aside = IsAside(*worker, now) && !needed;
    if (suspect.aside) retry_at_ = std::min(retry_at_, suspect.backoff.until());
  }
  return failed;
}

void Exclusions::SetAside(Peer& standby, absl::Time now) const { job_.Log(BackOff(standby, now)); }

bool Exclusions::HasEnoughWithout(const Peer* spared) const {
  const Roster& roster = job_.roster;
  const auto stays = [&](const auto& entry) {
    const Peer& worker = *entry.second;
    return &worker != spared && worker.declared() && !worker.leaving && !worker.unreachable.aside;
  };
  return std::ranges::count_if(roster.workers(), stays) >=
         std::max(roster.options().workers_to_continue(), roster.options().quorum());
}

std::string Exclusions::BackOff(Peer& member, absl::Time now) const {
  Backoff& backoff = member.unreachable.backoff;
  backoff.Begin(job_.cluster.first_term(), now);
  return absl::StrCat(job_.roster.Label(member), " is set aside for ",
                      absl::FormatDuration(backoff.term()));
}

}  // namespace banyan::scheduler
