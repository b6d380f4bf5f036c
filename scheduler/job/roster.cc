#include "scheduler/job/roster.h"

#include <algorithm>
#include <tuple>

#include "absl/container/btree_set.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "net/control/registration.h"

namespace banyan::scheduler {
namespace {

std::string_view Have(const net::IndexSet& ranks) { return ranks.size() == 1 ? " has" : " have"; }

auto ProgressOf(const Peer& worker) {
  return std::tuple(worker.report.rounds_ended(), worker.report.calls_in_round());
}

}  // namespace

absl::Status Roster::AddWorker(const PeerPtr& worker) {
  const Rank rank = worker->registration.rank();
  if (const auto holder = workers_.find(rank); holder != workers_.end()) {
    return absl::AlreadyExistsError(absl::StrCat("rank ", rank, " is taken by a live worker on ",
                                                 holder->second->node(),
                                                 "; is this another job with the same --job?"));
  }
  if (!workers_.empty()) {
    const std::vector<std::string> theirs = options().AsFlags();
    net::JobOptions given = worker->options;
    // An operator may have changed the shards.
    if (given.shards() == shards.size()) {
      BANYAN_ASSIGN_OR_RETURN(given, given.With("shards", absl::StrCat(options().shards())));
    }
    const std::vector<std::string> ours = given.AsFlags();
    if (const auto [a, b] = std::ranges::mismatch(ours, theirs); a != ours.end()) {
      return absl::FailedPreconditionError(
          absl::StrCat("rank ", rank, " has ", *a, ", but rank ", terms().rank(), " has ", *b));
    }
  }
  if (workers_.empty()) set_terms(worker->registration);
  workers_.emplace(rank, worker);
  leavers_.erase(rank);
  std::erase_if(lost_workers_, [&](const auto& lost) { return lost.first == rank; });
  return absl::OkStatus();
}

bool Roster::IsOfOtherLaunch(const proto::Registration& worker) const {
  return !worker.launch().empty() && !terms_.launch().empty() && worker.launch() != terms_.launch();
}

// A worker that names the job may fill a vacant rank from anywhere.
bool Roster::IsRival(const proto::Registration& worker) const {
  return !workers_.empty() && IsOfOtherLaunch(worker) &&
         (!worker.named() || worker.attempt() != terms_.attempt());
}

bool Roster::MayReturn(uint32_t shard) const {
  const auto lost = lost_shards_.find(shard);
  return Holder(shards[shard]) == nullptr && (lost == lost_shards_.end() || lost->second.silent);
}

std::string Roster::Remove(const Peer& peer, std::string_view how) {
  std::string loss = absl::StrCat(Label(peer), " ", how);
  if (peer.role() == proto::ROLE_WORKER) {
    workers_.erase(peer.rank());
    lost_workers_.emplace_back(peer.rank(), loss);
  } else if (const std::optional<uint32_t> shard = AssignedShard(peer, shards)) {
    lost_shards_[*shard] = {loss, peer.session == Peer::Session::kSilent};
  }
  std::erase_if(servers_, [&](const PeerPtr& server) { return server.get() == &peer; });
  return loss;
}

void Roster::MarkLeft(Rank rank) { leavers_.insert(workers_.extract(rank)); }

std::vector<PeerPtr> Roster::ClearWorkers() {
  std::vector<PeerPtr> all;
  for (const auto& [rank, worker] : std::exchange(workers_, {})) all.push_back(worker);
  leavers_.clear();
  lost_workers_.clear();
  return all;
}

std::vector<PeerPtr> Roster::All() const {
  std::vector<PeerPtr> all = servers_;
  for (const auto& [rank, worker] : workers_) all.push_back(worker);
  return all;
}

net::IndexSet Roster::left() const {
  net::IndexSet ranks;
  for (const auto& [rank, worker] : leavers_) ranks.Add(rank);
  return ranks;
}

net::IndexSet Roster::RanksWhere(absl::FunctionRef<bool(const Peer&)> holds) const {
  net::IndexSet ranks;
  for (const auto& [rank, worker] : workers_) {
    if (holds(*worker)) ranks.Add(rank);
  }
  return ranks;
}

net::IndexSet Roster::UnheardOf() const {
  net::IndexSet lost;
  for (const auto& [rank, how] : lost_workers_) lost.Add(rank);
  return AbsentRanks().Without(lost);
}

net::IndexSet Roster::AbsentRanks() const {
  net::IndexSet known = left();
  for (const auto& [rank, worker] : workers_) known.Add(rank);
  return net::IndexSet::Range(0, options().workers()).Without(known);
}

PeerPtr Roster::Holder(const proto::ShardAssignment& assignment) const {
  const auto found = std::ranges::find(servers_, assignment.holder(), &Peer::identity);
  return found == servers_.end() ? nullptr : *found;
}

std::optional<uint32_t> Roster::AssignedShard(
    const Peer& server, const std::vector<proto::ShardAssignment>& assignments) {
  const auto found =
      std::ranges::find(assignments, server.identity(), &proto::ShardAssignment::holder);
  return found == assignments.end() ? std::nullopt
                                    : std::optional<uint32_t>(found - assignments.begin());
}

std::vector<PeerPtr> Roster::Spares() const {
  std::vector<PeerPtr> spares = servers_;
  std::erase_if(spares, [&](const PeerPtr& server) {
    return server->draining_since || AssignedShard(*server, shards) ||
           AssignedShard(*server, standbys);
  });
  return spares;
}

uint32_t Roster::CountStarters() const {
  return std::ranges::count_if(
      servers_, [](const PeerPtr& server) { return !server->registration.standby(); });
}

std::string Roster::Label(const Peer& peer) const {
  if (peer.role() == proto::ROLE_WORKER)
    return absl::StrCat("worker ", peer.rank(), " on ", peer.node());
  if (const auto shard = AssignedShard(peer, shards))
    return absl::StrCat("shard ", *shard, " on ", peer.node());
  if (const auto shard = AssignedShard(peer, standbys))
    return absl::StrCat("the standby of shard ", *shard, " on ", peer.node());
  return "the server on " + peer.node();
}

std::string Roster::DescribeMissing() const {
  if (workers_.empty()) return "no worker has joined";
  const net::IndexSet ranks = AbsentRanks();
  const net::IndexSet assignments = net::IndexSet::Range(CountStarters(), options().shards());
  std::vector<std::string> missing;
  if (!ranks.empty()) missing.push_back(ranks.Describe("rank"));
  if (!assignments.empty()) {
    missing.push_back(absl::StrCat(assignments.Describe("shard"), " (", CountStarters(), " of ",
                                   options().shards(), " `banyan server` processes are here)"));
  }
  return "still missing " + absl::StrJoin(missing, " and ");
}

std::string Roster::DescribeLostWorkers() const {
  if (AbsentRanks().empty()) return "all its workers have left";
  const std::string missing = "still missing " + AbsentRanks().Describe("rank");
  return lost_workers_.empty() ? missing
                               : absl::StrCat(lost_workers_.front().second, "; ", missing);
}

std::string Roster::DescribeLostShard(uint32_t shard) const {
  const auto lost = lost_shards_.find(shard);
  return lost != lost_shards_.end() ? lost->second.description
                                    : absl::StrCat("shard ", shard, " is missing");
}

std::string Roster::Describe(const net::IndexSet& ranks) const {
  constexpr size_t kMaxNodesNamed = 8;
  absl::btree_set<std::string_view> nodes;
  for (const auto* group : {&workers_, &leavers_}) {
    for (const auto& [rank, worker] : *group) {
      if (ranks.Contains(rank)) nodes.insert(worker->node());
    }
  }
  if (nodes.size() > kMaxNodesNamed) return ranks.Describe("rank");
  return absl::StrCat(ranks.Describe("rank"), " (on ", absl::StrJoin(nodes, ", "), ")");
}

std::string Roster::DescribeStall(const proto::Stall& stall, const Peer& waiter) const {
  net::IndexSet held;
  net::IndexSet silent;
  net::IndexSet unarrived;
  net::IndexSet behind;  // These ranks have not arrived, and have done less than the waiter.
  const bool barrier = stall.wait() == proto::Stall::WAIT_BARRIER;
  for (const auto& [rank, worker] : workers_) {
    const proto::Report& report = worker->report;
    if (report.waits_for_stream()) held.Add(rank);
    if (worker->owes_report()) {
      silent.Add(rank);
    } else if (barrier ? std::pair(report.barriers_after(), report.barriers_entered()) <
                             std::pair(stall.after_rounds(), stall.number())
                       : report.rounds_ended() <= stall.number()) {
      unarrived.Add(rank);
      if (ProgressOf(*worker) < ProgressOf(waiter)) behind.Add(rank);
    }
  }
  if (!silent.empty()) return absl::StrCat(Describe(silent), Have(silent), " stopped answering");
  for (const PeerPtr& server : servers_) {
    if (server->owes_report() && AssignedShard(*server, shards))
      return Label(*server) + " has stopped answering";
  }
  if (!held.empty()) {
    return absl::StrCat(Describe(held), Have(held), " a call that waits for its CUDA stream");
  }
  if (unarrived.empty()) return "";
  if (barrier) return absl::StrCat(Describe(unarrived), Have(unarrived), " not reached it");
  if (!behind.empty()) {
    return absl::StrCat(Describe(behind), Have(behind),
                        " neither made the same calls nor ended it");
  }
  return absl::StrCat(Describe(unarrived), Have(unarrived), " not called EndRound");
}

}  // namespace banyan::scheduler
