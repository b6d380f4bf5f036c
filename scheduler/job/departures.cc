#include "scheduler/job/departures.h"

#include <algorithm>

#include "net/control/registration.h"

namespace banyan::scheduler {

void Departures::OnLeave(Peer& worker, uint64_t rounds) {
  leaving_[worker.rank()] = rounds;
  worker.leaving = true;
}

void Departures::DismissLeavers() {
  for (auto leaver = leaving_.begin(); leaver != leaving_.end();) {
    const auto [rank, rounds] = *leaver;
    if (rounds > job_.rounds) {
      ++leaver;
      continue;
    }
    job_.SendEnded(*job_.roster.workers().at(rank), absl::OkStatus());
    job_.roster.MarkLeft(rank);
    left_after_rounds_ = std::max(left_after_rounds_, rounds);
    leaver = leaving_.erase(leaver);
  }
}

void Departures::Recall(uint64_t round) {
  const Roster& roster = job_.roster;
  recalled_ = std::ranges::any_of(roster.servers(), [](const PeerPtr& server) {
    return server->position && server->position->deserted();
  });
  recalled_ |= job_.membership.deserted() && job_.membership.round() == round &&
               job_.membership.attempt() == roster.terms().attempt();
}

bool Departures::AllRoundsDone() const {
  const Roster& roster = job_.roster;
  return recalled_ || (!roster.leavers().empty() &&
                       (left_after_rounds_ >= job_.rounds || roster.options().may_skip_workers()));
}

net::IndexSet Departures::Excused() const {
  const Roster& roster = job_.roster;
  if (!roster.options().may_skip_workers()) return {};
  net::IndexSet ranks = roster.left();
  if (recalled_) ranks.Add(roster.UnheardOf());
  return ranks;
}

bool Departures::Deserted() const {
  const net::JobOptions& options = job_.roster.options();
  return !options.may_skip_workers() &&
         options.workers() - job_.roster.leavers().size() < options.workers_to_continue();
}

absl::Status Departures::Desertion() const {
  return absl::AbortedError(
      absl::StrCat(job_.roster.Describe(job_.roster.left()), " left the job after ",
                   Counted(left_after_rounds_, "round"), ", while others went on"));
}

}  // namespace banyan::scheduler
