#include "scheduler/roster.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "absl/container/btree_set.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/units.h"
#include "net/control/registration.h"

namespace banyan {
namespace {

std::array<std::string, 13> AsFlags(const proto::JobOptions& options) {
  return {absl::StrCat("--workers ", options.workers()),
          absl::StrCat("--shards ", options.shards()),
          absl::StrCat("--routing ", options.routing()),
          options.deterministic() ? "--deterministic" : "no --deterministic",
          absl::StrCat("--transport ", NameOf(options.transport())),
          absl::StrCat("--compression ", options.compression()),
          absl::StrCat("--feedback ", options.feedback()),
          absl::StrCat("--step-time ", options.step_seconds()),
          absl::StrCat("--compression-cap ", options.compression_cap()),
          absl::StrCat("--connections ", options.connections()),
          absl::StrCat("--chunk-size ", options.chunk_bytes()),
          absl::StrCat("--min-rate ", FormatRate(Rate::BitsPerSecond(options.min_rate_bps()))),
          absl::StrCat("--weight ", options.weight())};
}

std::string_view Have(const IndexSet& ranks) { return ranks.size() == 1 ? " has" : " have"; }

auto Progress(const Peer& worker) {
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
    const auto theirs = AsFlags(options());
    const auto ours = AsFlags(worker->registration.options());
    if (const auto [a, b] = std::ranges::mismatch(ours, theirs); a != ours.end()) {
      return absl::FailedPreconditionError(
          absl::StrCat("rank ", rank, " has ", *a, ", but rank ", terms().rank(), " has ", *b));
    }
  }
  workers_.emplace(rank, worker);
  return absl::OkStatus();
}

void Roster::Remove(const Peer& peer) {
  if (peer.role() == proto::ROLE_WORKER) workers_.erase(peer.registration.rank());
  std::erase_if(shards_, [&](const PeerPtr& shard) { return shard.get() == &peer; });
}

bool Roster::Assemble() {
  if (workers_.empty() || workers_.size() < options().workers() ||
      shards_.size() < options().shards()) {
    return false;
  }
  std::ranges::stable_sort(shards_.begin(), shards_.begin() + options().shards(), {}, &Peer::node);
  return true;
}

const proto::Registration& Roster::terms() const {
  return workers_.empty() ? proto::Registration::default_instance()
                          : workers_.begin()->second->registration;
}

std::vector<PeerPtr> Roster::All() const {
  std::vector<PeerPtr> all = shards_;
  for (const auto& [rank, worker] : workers_) all.push_back(worker);
  return all;
}

std::optional<uint32_t> Roster::ShardNumber(const Peer& peer) const {
  const size_t index = std::ranges::find(shards_, &peer, &PeerPtr::get) - shards_.begin();
  if (index >= std::min<size_t>(shards_.size(), options().shards())) return std::nullopt;
  return index;
}

std::string Roster::DescribeMissing() const {
  if (workers_.empty()) return "no worker has joined";
  IndexSet present;
  for (const auto& [rank, worker] : workers_) present.Add(IndexSet::Of(rank));
  const IndexSet ranks = IndexSet::Range(0, options().workers()).Without(present);
  const IndexSet shards = IndexSet::Range(shards_.size(), options().shards());
  std::vector<std::string> missing;
  if (!ranks.empty()) missing.push_back(ranks.Describe("rank"));
  if (!shards.empty()) {
    missing.push_back(absl::StrCat(shards.Describe("shard"), " (", shards_.size(), " of ",
                                   options().shards(), " `banyan server` processes are here)"));
  }
  return "still missing " + absl::StrJoin(missing, " and ");
}

std::string Roster::Describe(const IndexSet& ranks) const {
  constexpr size_t kMostNodes = 8;
  absl::btree_set<std::string_view> nodes;
  for (const auto& [rank, worker] : workers_) {
    if (ranks.Contains(rank)) nodes.insert(worker->node());
  }
  if (nodes.size() > kMostNodes) return ranks.Describe("rank");
  return absl::StrCat(ranks.Describe("rank"), " (on ", absl::StrJoin(nodes, ", "), ")");
}

std::string Roster::DescribeStall(const proto::Stall& stall, const Peer& waiter) const {
  IndexSet held;
  IndexSet silent;
  IndexSet unarrived;
  IndexSet behind;  // Of the unarrived, those that have done less than the waiter.
  const bool barrier = stall.wait() == proto::Stall::WAIT_BARRIER;
  for (const auto& [rank, worker] : workers_) {
    const proto::Report& report = worker->report;
    if (report.waits_for_stream()) held.Add(IndexSet::Of(rank));
    if (worker->owes_report()) {
      silent.Add(IndexSet::Of(rank));
    } else if ((barrier ? report.barriers_entered() : report.rounds_ended()) <= stall.number()) {
      unarrived.Add(IndexSet::Of(rank));
      if (Progress(*worker) < Progress(waiter)) behind.Add(IndexSet::Of(rank));
    }
  }
  if (!silent.empty()) return absl::StrCat(Describe(silent), Have(silent), " stopped answering");
  for (uint32_t shard = 0; shard < options().shards(); ++shard) {
    if (shards_[shard]->owes_report()) {
      return absl::StrCat("shard ", shard, " on ", shards_[shard]->node(),
                          " has stopped answering");
    }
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

}  // namespace banyan
