#include "scheduler/job/resharding.h"

#include <algorithm>

#include "base/collect.h"
#include "base/status.h"
#include "model/layout.h"
#include "model/model_proto.h"
#include "scheduler/job/assignment.h"

namespace banyan::scheduler {
namespace {

// A move costs about as much as some rounds, so the shares must have been poor for this long.
constexpr absl::Duration kWorthShifting = absl::Seconds(4);
constexpr absl::Duration kFirstShiftBackoff = absl::Seconds(10);
// The workers wait for the move, so their timeout must cover this many rounds.
constexpr int kRoundsInTimeout = 32;

// Returns, for each shard of the new layout, the old ones that have some of its state. Every new
// shard gets a source, since the count of rounds comes with the state.
std::vector<net::IndexSet> FindSources(const model::Model& model,
                                       std::span<const double> old_shares,
                                       std::span<const double> shares) {
  std::vector<net::IndexSet> sources(shares.size());
  const std::vector<model::Block> from = model::LayOutBlocks(model, old_shares);
  const std::vector<model::Block> to = model::LayOutBlocks(model, shares);
  model::ForEachOverlap(from, to,
                        [&](uint32_t a, uint32_t b, uint64_t /*first*/, uint64_t /*end*/) {
                          sources[to[b].shard].Add(from[a].shard);
                        });
  const auto olds = static_cast<uint32_t>(old_shares.size());
  for (model::KeyRange range{0, static_cast<uint32_t>(shares.size())}; range.shard < range.shards;
       ++range.shard) {
    for (uint32_t old = 0; old < olds; ++old) {
      if (range.Overlaps({old, olds})) sources[range.shard].Add(old);
    }
  }
  return sources;
}

}  // namespace

absl::Status Resharding::Request(MemberId asker, const proto::Reshard& wish) {
  if (asker_) return absl::FailedPreconditionError("its shards are being changed already");
  if (!job_.seeded) return absl::FailedPreconditionError("it has not started yet");
  if (wish.shards() > net::kMaxShards) return Invalid("--to must be at most ", net::kMaxShards);
  wish_ = wish;
  BANYAN_RETURN_IF_ERROR(ChooseHolders().status());
  asker_ = asker;
  job_.Log("its shards will change between two rounds");
  return absl::OkStatus();
}

// With lossy compression, other shares give other bits.
void Resharding::FollowNetwork(absl::Time now) {
  const net::JobOptions& options = job_.roster.options();
  const std::optional<absl::Duration> round = job_.cluster.fabric.RoundWithPoorShares(job_.id);
  if (!round || *round * kRoundsInTimeout > job_.roster.timeout() || asker_ || !job_.seeded ||
      (options.deterministic() && options.codecs().enabled()))
    return poor_since_.reset();
  poor_since_ = poor_since_.value_or(now);
  if (now - *poor_since_ < kWorthShifting || !shifts_.expired(now)) return;
  shifts_.Begin(kFirstShiftBackoff, now);
  wish_ = {};
  wish_.set_shards(job_.roster.shards.size());
  asker_ = MemberId();
  job_.Log("its shards will get new shares, to suit the network");
}

absl::StatusOr<std::vector<PeerPtr>> Resharding::ChooseHolders() const {
  const Roster& roster = job_.roster;
  const auto may_stay = [&](const PeerPtr& server) {
    return server && !server->draining_since && server->node() != wish_.drain();
  };
  std::vector<PeerPtr> holders;
  for (const proto::ShardAssignment& assignment : roster.shards) {
    if (const PeerPtr holder = roster.Holder(assignment); may_stay(holder))
      holders.push_back(holder);
  }
  if (!wish_.drain().empty() && holders.size() == roster.shards.size())
    return Invalid("it has no shard on ", Quoted(wish_.drain()));
  const size_t count = wish_.shards() > 0 ? wish_.shards() : std::max<size_t>(holders.size(), 1);
  // The servers that were started as standbys are taken last.
  for (const bool standby : {false, true}) {
    for (const PeerPtr& server : roster.servers()) {
      if (may_stay(server) && server->registration.standby() == standby &&
          !Roster::AssignedShard(*server, roster.shards))
        holders.push_back(server);
    }
  }
  if (holders.size() < count) {
    return absl::FailedPreconditionError(
        absl::StrCat("it has ", Counted(holders.size(), "server"), " for ", Counted(count, "shard"),
                     "; first start ", count - holders.size(), " more with `banyan server`"));
  }
  holders.resize(count);
  return holders;
}

absl::StatusOr<Resharding::Orders> Resharding::Gather(const net::IndexSet& ranks) {
  BANYAN_ASSIGN_OR_RETURN(const std::vector<PeerPtr> holders, ChooseHolders());
  if (!job_.model) return absl::FailedPreconditionError("it has no model");
  for (const PeerPtr& holder : holders) assignments_.push_back(AssignmentFor(*holder, job_.epoch));
  trees_.Drop();
  BANYAN_ASSIGN_OR_RETURN(shares_, trees_.Plan(ranks, assignments_, {}));
  sources_ = FindSources(*job_.model, job_.membership.shares(), shares_);

  proto::SchedulerMessage message;
  proto::Gather& gather = *message.mutable_gather();
  gather.set_job(static_cast<uint64_t>(job_.id));
  gather.mutable_part()->set_epoch(job_.epoch);
  model::ToProto(*job_.model, *gather.mutable_part()->mutable_model());
  gather.mutable_part()->mutable_shares()->Assign(shares_.begin(), shares_.end());
  Orders orders;
  for (uint32_t shard = 0; shard < holders.size(); ++shard) {
    gather.mutable_part()->set_shard(shard);
    gather.set_sources(sources_[shard].Encoded());
    orders.emplace_back(holders[shard], message);
  }
  job_.Log(absl::StrCat("moving its state from ", Counted(job_.roster.shards.size(), "shard"),
                        " to ", holders.size()));
  return orders;
}

absl::StatusOr<Resharding::Orders> Resharding::Scatter() const {
  const std::vector<PeerPtr> gatherers = Gatherers();
  Orders orders;
  for (uint32_t from = 0; from < job_.roster.shards.size(); ++from) {
    auto& [holder, message] = orders.emplace_back();
    holder = job_.roster.Holder(job_.roster.shards[from]);
    proto::Scatter& scatter = *message.mutable_scatter();
    scatter.set_job(static_cast<uint64_t>(job_.id));
    scatter.set_epoch(job_.epoch);
    scatter.mutable_shares()->Assign(shares_.begin(), shares_.end());
    for (uint32_t to = 0; to < gatherers.size(); ++to) {
      if (!sources_[to].Contains(from)) continue;
      proto::Scatter::Stream& stream = *scatter.add_streams();
      stream.set_shard(to);
      if (gatherers[to] == holder) continue;
      BANYAN_ASSIGN_OR_RETURN(
          *stream.mutable_opening(),
          trees_.SignStream({{job_.id, net::Purpose::kMove, to}, job_.epoch, from},
                            *gatherers[to]));
    }
  }
  return orders;
}

std::vector<PeerPtr> Resharding::Gatherers() const {
  return Collect(assignments_, [&](const auto& each) { return job_.roster.Holder(each); });
}

void Resharding::Commit(absl::Time now) {
  Roster& roster = job_.roster;
  for (const PeerPtr& server : roster.servers()) {
    const bool drained = server->node() == wish_.drain();
    if ((drained || Roster::AssignedShard(*server, roster.shards)) &&
        !Roster::AssignedShard(*server, assignments_))
      server->draining_since = now;
  }
  roster.shards = assignments_;
  roster.standbys.assign(assignments_.size(), {});
  job_.membership.mutable_shares()->Assign(shares_.begin(), shares_.end());
  job_.membership.mutable_shards()->Assign(assignments_.begin(), assignments_.end());
  job_.membership.mutable_standbys()->Assign(roster.standbys.begin(), roster.standbys.end());
  committed_ = true;
}

void Resharding::OnRunning() {
  if (committed_) Answer(absl::OkStatus());
}

void Resharding::Fail(const absl::Status& cause) {
  if (!asker_) return;
  const absl::Status outcome =
      absl::AbortedError(absl::StrCat("its shards were not changed: ", cause.message()));
  job_.Log(outcome.message());
  Answer(outcome);
}

void Resharding::Answer(const absl::Status& outcome) {
  if (const MemberId asker = std::exchange(asker_, std::nullopt).value_or(MemberId());
      asker != MemberId())
    job_.cluster.outlet.SendOutcome(asker, WithContext(outcome, "job " + Quoted(job_.name)));
  assignments_.clear();
  committed_ = false;
}

}  // namespace banyan::scheduler
