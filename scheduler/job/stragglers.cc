#include "scheduler/job/stragglers.h"

#include <algorithm>
#include <utility>

#include "net/control/registration.h"

namespace banyan::scheduler {
namespace {

constexpr int kChecksInTimeout = 40;
constexpr int kUnansweredChecks = 2;
// Each fetch costs every shard a copy of its values.
constexpr int kMaxFetches = 4;

}  // namespace

// Every hop above a slow one lags too, so the lowest that is reported before the next check counts.
void Stragglers::OnLagging(const proto::Broken& report, absl::Time now) {
  const TreeVertex* child = trees_.plan().Find(report.child());
  if (report.epoch() != job_.epoch || child == nullptr || child->role != TreeVertex::Role::kWorker)
    return;
  if (!laggard_) wake_ = now + job_.cluster.peer_timeout() / 100;
  if (!laggard_ || report.lagging() < laggard_->below) laggard_ = {child->index, report.lagging()};
}

void Stragglers::OnFetch(const Peer& worker, const proto::Fetch& fetch) {
  Record& record = records_[worker.id];
  record.wanted = fetch.tensors();
  record.fetching = false;
}

int64_t Stragglers::Slack() const {
  const net::JobOptions& options = job_.roster.options();
  const int64_t attached = std::ranges::count_if(job_.roster.workers(), [&](const auto& entry) {
    if (entry.second->unreachable.aside) return false;
    const auto record = records_.find(entry.second->id);
    return entry.second->declared() || (record != records_.end() && record->second.recalled);
  });
  return attached - std::max(options.quorum(), options.workers_to_continue());
}

std::vector<PeerPtr> Stragglers::Advance(absl::Time now) {
  std::vector<PeerPtr> detached;
  if (now < wake_) return detached;
  wake_ = now + job_.cluster.peer_timeout() / kChecksInTimeout;
  const std::optional<Laggard> laggard = std::exchange(laggard_, std::nullopt);
  const net::IndexSet ranks = net::RanksOf(job_.membership);
  int64_t slack = Slack();
  absl::btree_map<MemberId, Record> old = std::exchange(records_, {});
  for (const auto& [rank, worker] : job_.roster.workers()) {
    Record& record = records_[worker->id] = std::move(old[worker->id]);
    record.unanswered = worker->owes_report() ? record.unanswered + 1 : 0;
    if (record.unanswered == 0) job_.cluster.Ping(*worker);
    if (worker->detached()) {
      if (record.recalled || record.unanswered > 0 || (now < record.until && slack >= 0)) continue;
      record.recalled = true;
      ++slack;
      Tell(*worker, false);
      continue;
    }
    record.recalled = false;
    const bool silent = record.unanswered >= kUnansweredChecks;
    if (slack <= 0 || !worker->declared() || !ranks.Contains(rank) || trees_.binding() ||
        !(silent || (laggard && laggard->rank == rank))) {
      continue;
    }
    --slack;
    Detach(*detached.emplace_back(worker),
           silent ? "it does not answer" : "its hop carries less than half of its rate", now);
  }
  return detached;
}

// Nothing says when a slow link is mended, so its worker is tried again ever more seldom.
void Stragglers::Detach(Peer& worker, std::string_view why, absl::Time now) {
  const absl::Duration timeout = job_.cluster.peer_timeout();
  Record& record = records_[worker.id];
  const absl::Duration term =
      now - record.until > 3 * timeout ? timeout / 5 : std::min(4 * record.term, 6 * timeout);
  record = {.unanswered = record.unanswered, .term = term, .until = now + term};
  worker.Detach();
  worker.position.reset();
  job_.Log(absl::StrCat(job_.roster.Label(worker), " is detached: ", why));
  Tell(worker, true);
}

void Stragglers::Tell(const Peer& worker, bool detached) const {
  proto::SchedulerMessage message;
  message.set_detached(detached);
  job_.Send(worker, std::move(message));
}

void Stragglers::ServeFetches() {
  int fetches = 0;
  std::vector<const Peer*> askers;
  for (const auto& [rank, worker] : job_.roster.workers()) {
    const auto record = worker->detached() ? records_.find(worker->id) : records_.end();
    if (record == records_.end()) continue;
    if (record->second.fetching) ++fetches;
    if (!record->second.wanted.empty()) askers.push_back(worker.get());
  }
  for (const Peer* worker : askers) {
    if (fetches++ >= kMaxFetches) return;
    Record& record = records_[worker->id];
    record.fetching = true;
    Serve(*worker, std::exchange(record.wanted, {}));
  }
}

void Stragglers::Serve(const Peer& worker, const std::string& tensors) {
  proto::SchedulerMessage message;
  proto::Fetch& fetch = *message.mutable_fetch();
  fetch.set_tensors(tensors);
  fetch.set_rank(worker.rank());
  // The ticket is above every epoch, so that the stream gets connections of its own.
  fetch.set_ticket(++job_.cluster.tickets | uint64_t{1} << 63);
  for (uint32_t shard = 0; shard < job_.roster.shards.size(); ++shard) {
    absl::StatusOr<std::string> opening = trees_.SignStream(
        {{job_.id, net::Purpose::kFetch, worker.rank()}, fetch.ticket(), shard}, worker);
    if (!opening.ok()) return Tell(worker, false);
    fetch.set_opening(*std::move(opening));
    job_.Send(job_.roster.shards[shard], message);
  }
}

}  // namespace banyan::scheduler
