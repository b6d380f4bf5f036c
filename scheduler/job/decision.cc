#include "scheduler/job/decision.h"

#include <algorithm>
#include <utility>

#include "net/control/registration.h"
#include "scheduler/cluster.h"
#include "scheduler/job/assignment.h"

namespace banyan::scheduler {
namespace {

bool HasRun(const HaltedJob& job) { return job.membership.epoch() > 0; }

// Whether loading the shards would give up state that they have had.
bool WouldLoseState(const HaltedJob& job, const Findings& findings) {
  return HasRun(job) && findings.had_state && !findings.reloaded;
}

size_t ClosedShards(const Roster& roster) {
  size_t closed = 0;
  for (uint32_t shard = 0; shard < roster.shards.size(); ++shard)
    closed += IsHeld(roster, roster.shards[shard]) || roster.MayReturn(shard) ? 0 : 1;
  return closed;
}

bool AllShardsMayReturn(const Roster& roster) { return ClosedShards(roster) == 0; }

// Where the workers are as silent as the shards, the job may be suspended, and nobody is kept
// waiting.
bool MayBeSuspended(const Roster& roster) {
  return roster.workers().empty() && AllShardsMayReturn(roster);
}

// Returns nothing where there are enough workers.
std::optional<next::Wait> WaitForWorkers(const HaltedJob& job, absl::Time now) {
  const Roster& roster = job.roster;
  const HaltedWorkers& workers = job.workers;
  const uint32_t all = roster.options().workers();
  const uint32_t least = roster.options().workers_to_continue();
  const uint32_t left = roster.leavers().size();
  // Where too many have left for another round, the rest may still end the one that they are in.
  const uint32_t excused = std::max(all - left < least ? left : 0, job.excused);
  const bool lacking = workers.ready.empty() || workers.ready.size() + excused < least;
  if (!workers.undeclared.empty() && (lacking || workers.veterans.empty()))
    return next::Wait{"no declaration yet from " + roster.Describe(workers.undeclared)};
  if (const net::IndexSet detached = roster.detached(); lacking && !detached.empty())
    return next::Wait{roster.Describe(detached) + " fell behind, and must come back"};
  if (lacking) return next::Wait{roster.DescribeLostWorkers()};
  // Workers that start together should take their first step together.
  const absl::Time gathered_at = job.last_arrival + GatheringTime(job.peer_timeout);
  if (!workers.veterans.empty() || !HasRun(job) || now >= gathered_at ||
      workers.ready.size() + roster.detached().size() + std::max(left, excused) == all)
    return std::nullopt;
  return next::Wait{roster.DescribeLostWorkers(), gathered_at};
}

bool MayWindDown(const HaltedJob& job, const Resumption& resumption) {
  const net::JobOptions& options = job.roster.options();
  const HaltedWorkers& workers = job.workers;
  return job.some_have_left && !job.findings.round_wanted && !options.may_skip_workers() &&
         resumption.seeded && resumption.terms.empty() && workers.undeclared.empty() &&
         !workers.ready.empty() && workers.ready.size() < options.workers_to_continue();
}

// Returns an empty string where the veterans can end the round that is under way.
std::string WhyRoundStartsOver(const HaltedJob& job, const Resumption& resumption) {
  const net::IndexSet& veterans = job.workers.veterans;
  if (const net::IndexSet lost = resumption.needed.Without(veterans); !lost.empty())
    return absl::StrCat(lost.Describe("rank"), " dropped out of a broadcast or a store");
  const net::JobOptions& options = job.roster.options();
  const net::IndexSet lost = net::IndexSet::Range(0, options.workers()).Without(veterans);
  if (!resumption.unsummed || lost.empty() || options.may_skip_workers() ||
      options.workers_to_continue() < options.workers())
    return "";
  return absl::StrCat(lost.Describe("rank"), " dropped out of round ", resumption.round,
                      ", which starts over so that its means are of all workers");
}

NextStep DecideWithAllShards(const HaltedJob& job, const Resumption& resumption, absl::Time now) {
  const bool has_veterans = !job.workers.veterans.empty();
  if (has_veterans && !resumption.fits_veterans) return next::RewindWorkers{std::string(kWentBack)};
  // Until there are enough workers, those that are missing may come back as they were.
  const std::optional<next::Wait> wait = WaitForWorkers(job, now);
  if (wait && !MayWindDown(job, resumption)) return *wait;
  if (std::string why = WhyRoundStartsOver(job, resumption); has_veterans && !why.empty())
    return next::RewindWorkers{std::move(why)};
  return next::Resume{.winding_down = wait.has_value()};
}

NextStep DecideWithoutSomeShard(const HaltedJob& job, absl::Time now) {
  const Roster& roster = job.roster;
  const auto is_held = [&](const proto::ShardAssignment& assignment) {
    return IsHeld(roster, assignment);
  };
  const std::string loss = roster.DescribeLostShard(
      std::ranges::find_if_not(roster.shards, is_held) - roster.shards.begin());
  const bool afresh =
      job.findings.new_workers && job.workers.veterans.empty() && !job.membership.checkpoints();
  if (WouldLoseState(job, job.findings)) {
    if (MayBeSuspended(roster)) return next::Wait{loss};
    // A shard that has only lost its connection to the scheduler is back at once.
    const absl::Time given_up_at = job.findings.shard_lost_at.value_or(now) +
                                   std::min(job.peer_timeout / 10, absl::Seconds(1));
    if (now < given_up_at) return next::Wait{loss, given_up_at};
    if (!job.membership.checkpoints() && !afresh) {
      const std::string why = loss + ", and has neither a standby nor a --checkpoint-dir";
      if (AllShardsMayReturn(roster)) return next::Wait{why};
      return next::Fail{absl::UnavailableError(why)};
    }
  }
  // The first plan divides the model among the shards, and depends on where the workers are.
  if (const auto wait = HasRun(job) ? std::nullopt : WaitForWorkers(job, now)) return *wait;
  return next::LoadShards{loss, afresh};
}

}  // namespace

HaltedWorkers HaltedWorkers::Of(const Roster& roster) {
  HaltedWorkers workers;
  for (const auto& [rank, worker] : roster.workers()) {
    if (worker->detached() || worker->unreachable.aside) continue;
    (worker->declared() ? workers.ready : workers.undeclared).Add(rank);
    if (!worker->declared() || !worker->position || !worker->position->veteran()) continue;
    workers.veterans.Add(rank);
    workers.positions.push_back(&*worker->position);
  }
  return workers;
}

std::optional<Resumption> FindResumption(const Roster& roster, const HaltedWorkers& workers,
                                         bool reloaded) {
  std::vector<const proto::Position*> shards;
  for (const proto::ShardAssignment& assignment : roster.shards) {
    if (!IsHeld(roster, assignment)) return std::nullopt;
    if (const std::optional<proto::Position>& position = roster.Holder(assignment)->position)
      shards.push_back(&*position);
  }
  return Resumption::Find(shards, workers.positions, reloaded);
}

Findings Observe(const HaltedJob& job, bool seeded, absl::Time now) {
  Findings findings = job.findings;
  if (!job.resumption) {
    findings.had_state |= !job.workers.veterans.empty() || seeded ||
                          (HasRun(job) && !job.membership.has_seed_rank()) ||
                          std::ranges::any_of(job.roster.servers(), [](const PeerPtr& server) {
                            return server->position && server->position->seeded();
                          });
  }
  // Each shard whose connection breaks gets its own time to come back.
  const size_t closed = ClosedShards(job.roster);
  if (std::exchange(findings.closed_shards, closed) < closed) findings.shard_lost_at.reset();
  if (job.resumption || MayBeSuspended(job.roster)) {
    findings.shard_lost_at.reset();
  } else if (WouldLoseState(job, findings)) {
    findings.shard_lost_at = findings.shard_lost_at.value_or(now);
  }
  return findings;
}

NextStep Decide(const HaltedJob& job, absl::Time now) {
  return job.resumption ? DecideWithAllShards(job, *job.resumption, now)
                        : DecideWithoutSomeShard(job, now);
}

}  // namespace banyan::scheduler
