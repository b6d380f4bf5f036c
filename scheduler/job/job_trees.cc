#include "scheduler/job/job_trees.h"

#include <ranges>
#include <utility>

#include "base/status.h"
#include "net/control/registration.h"
#include "net/wire/round_terms.h"
#include "net/wire/rows.h"
#include "net/wire/state_request.h"
#include "scheduler/addressing.h"
#include "scheduler/fabric/plan_shape.h"
#include "scheduler/plan_signer.h"

namespace banyan::scheduler {
namespace {

uint32_t LargestFrame(const JobRecord& job) {
  size_t bytes = net::RoundTerms::DecodeStart(job.membership.terms())
                     .value_or(net::RoundTerms())
                     .chunks.max_bytes;
  if (!job.model) return bytes;
  for (const model::TableSpec& table : job.model->tables)
    bytes = std::max(bytes, net::Rows::Bytes(table) + sizeof(net::StateRequest));
  return bytes;
}

}  // namespace

absl::StatusOr<std::vector<double>> JobTrees::Plan(
    const net::IndexSet& ranks, const std::vector<proto::ShardAssignment>& shards,
    const std::vector<double>& shares) {
  const Roster& roster = job_.roster;
  const net::JobOptions& options = roster.options();
  const net::Groups groups = options.groups();
  JobShape shape{.name = job_.name,
                 .worker_nodes = std::vector<std::string>(groups.size),
                 .routing = options.routing(),
                 .combine = options.combines(),
                 .model_bytes = job_.model ? job_.model->bytes() * groups.count : 0,
                 .min_rate = options.min_rate(),
                 .weight = options.weight(),
                 .fits_probes = FitsProbes(),
                 .shares = shares};
  for (const auto& [rank, worker] : roster.workers()) {
    if (!ranks.Contains(rank)) continue;
    std::string& node = shape.worker_nodes[groups.PlaceOf(rank)];
    if (!node.empty() && node != worker->node()) {
      return Invalid("rank ", rank, " is on ", worker->node(),
                     ", and its place in another group is on ", node);
    }
    node = worker->node();
  }
  for (const proto::ShardAssignment& assignment : shards)
    shape.shard_nodes.push_back(roster.Holder(assignment)->node());

  if (!unlaunched_ || unlaunched_->worker_nodes != shape.worker_nodes ||
      unlaunched_->shard_nodes != shape.shard_nodes) {
    Drop();
    BANYAN_RETURN_IF_ERROR(plan_.Plan(shape));
    unlaunched_ = std::move(shape);
  }
  return plan_.plan().shares;
}

// Measured rates differ from run to run. So would the shares, and with them a lossy codec's bits.
bool JobTrees::FitsProbes() const {
  const net::JobOptions& options = job_.roster.options();
  return !(options.deterministic() && options.codecs().enabled()) &&
         job_.cluster.explorer.CanProbe(job_.roster.All());
}

absl::Time JobTrees::AwaitProbes(absl::Time now) {
  if (!FitsProbes() || !job_.cluster.explorer.Explore(job_.roster.All(), now) ||
      job_.has_membership())
    return now;
  return probe_wait_.Until(job_.roster.timeout(), now);
}

// Every relay counts, since a later plan may use any of them.
uint32_t JobTrees::ChooseStripes() const {
  uint32_t engines = 1;
  for (const PeerPtr& peer : job_.roster.All())
    engines = std::max(engines, EnginesOf(peer->registration));
  for (const auto& [node, relay] : job_.cluster.relays)
    engines = std::max(engines, EnginesOf(relay->registration));
  const uint64_t bytes = job_.model ? job_.model->bytes() : 0;
  return std::clamp<uint64_t>(bytes / job_.cluster.options.stripe_bytes, 1, engines);
}

absl::Status JobTrees::Launch() {
  unlaunched_.reset();
  return Publish();
}

void JobTrees::Drop() {
  plan_.Drop();
  unlaunched_.reset();
  GiveUp();
}

absl::Duration JobTrees::LongestRoundTrip() {
  if (std::exchange(far_hops_, job_.cluster.far_hops) == job_.cluster.far_hops)
    return longest_round_trip_;
  longest_round_trip_ = std::max(longest_round_trip_, plan_.LongestRoundTrip(job_.roster.All()));
  return longest_round_trip_;
}

absl::Status JobTrees::Publish() {
  const Cluster& cluster = job_.cluster;
  const Roster& roster = job_.roster;
  published_ = plan_.plan().epoch;
  round_trip_ = LongestRoundTrip();
  trees_ = plan_.Summarize();
  const PlanSettings settings{
      .name = job_.name,
      .attempt = roster.terms().attempt(),
      .epoch = job_.epoch,
      .era = job_.membership.epoch() > 1 ? job_.membership.epoch() : 0,
      .timeout = roster.timeout(),
      // A hop that cannot be opened must not hold up a job that was running.
      .longest_dial =
          job_.seeded ? 2 * net::HopTimeout(cluster.peer_timeout()) : absl::InfiniteDuration(),
      .options = roster.options(),
      .lanes = job_.model ? job_.model->lanes() : 1,
      .chunk_bytes = LargestFrame(job_),
      .has_rows = job_.model && job_.model->has_request_lane(),
      .round_trip = round_trip_,
      .stripes = net::StripesOf(job_.membership),
      .ranks = net::RanksOf(job_.membership)};
  const auto peer_at = [&](const TreeVertex& vertex) -> Peer& {
    return vertex.role == TreeVertex::Role::kShard ? *roster.Holder(roster.shards[vertex.index])
                                                   : *roster.workers().at(vertex.index);
  };
  BANYAN_ASSIGN_OR_RETURN(std::vector<proto::Plan> plans, plan_.Sign(settings, peer_at));
  for (uint32_t shard = 0; shard < plans.size(); ++shard) {
    proto::SchedulerMessage message;
    *message.mutable_plan() = std::move(plans[shard]);
    job_.Send(roster.shards[shard], std::move(message));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> JobTrees::SignStream(const net::TreeKey& stream,
                                                 const Peer& receiver) const {
  const Roster& roster = job_.roster;
  const Peer& shard = *roster.Holder(roster.shards[stream.root]);
  return banyan::scheduler::SignStream(
      stream, EndAt(shard, roster.Label(shard)), EndAt(receiver, roster.Label(receiver)),
      roster.options().transport(), 2 * net::HopTimeout(job_.cluster.peer_timeout()), job_.cluster);
}

void JobTrees::Ask(const proto::Reserve& request, absl::Time now) {
  grant_ = request.widen() ? GrantState::kHeld : GrantState::kAsked;
  request_ = request;
  share_.reset();
  job_.cluster.fabric.Request(job_.id,
                              {.upward = request.upward(),
                               .widen = request.widen(),
                               .averages = request.averages(),
                               .typical = !request.catch_up()},
                              now);
}

void JobTrees::Tell(proto::SchedulerMessage grant) {
  grant_ = GrantState::kHeld;
  share_.reset();
  job_.Send(job_.roster.shards.front(), std::move(grant));
}

void JobTrees::GiveUp() {
  grant_ = GrantState::kNone;
  share_.reset();
  waiting_reason_.clear();
}

void JobTrees::OnLeadMessage(const proto::ClientMessage& message, absl::Time now) {
  if (message.has_reserve()) {
    Ask(message.reserve(), now);
  } else if (message.has_renew()) {
    job_.cluster.fabric.Renew(job_.id, now);
  } else if (message.has_release() && !message.release().stands()) {
    job_.cluster.fabric.Release(job_.id, now);
    GiveUp();
  }
}

absl::Status JobTrees::OnAdmission(const Admission& admission) {
  BANYAN_RETURN_IF_ERROR(admission.error);
  waiting_reason_ = admission.reason;
  // A round on a link that has just been closed runs to its end.
  if (admission.share > 0) share_ = admission.share;
  return absl::OkStatus();
}

absl::Status JobTrees::Advance(bool hold, uint64_t stands_until) {
  if (!share_ || grant_ == GrantState::kNone || (hold && between_rounds())) return absl::OkStatus();
  proto::SchedulerMessage message;
  proto::Grant& grant = *message.mutable_grant();
  grant.set_request(request_.request());
  grant.set_share(*share_);
  grant.set_lease_ms(absl::ToInt64Milliseconds(job_.cluster.lease()));
  grant.set_stands_until(request_.catch_up() ? 0 : stands_until);
  grant.set_longest_stand_us(absl::ToInt64Microseconds(job_.cluster.options.longest_stand));
  grant.set_uncontested(grant.longest_stand_us() > 0 && !job_.cluster.fabric.contested());
  const bool early = request_.early();
  const bool leaving = net::RanksOf(job_.membership).Intersects(job_.roster.left());
  const bool outgrown =
      between_rounds() && !leaving && !early && LongestRoundTrip() > 2 * round_trip_;
  if (plan_.plan().epoch != published_ || outgrown) {
    // Where no worker has asked for the round, some may be on their way out. And a new plan must
    // not lead to one that has left.
    if (early || leaving) return absl::OkStatus();
    ++job_.epoch;
    BANYAN_RETURN_IF_ERROR(Publish());
  }
  Tell(std::move(message));
  return absl::OkStatus();
}

void JobTrees::Describe(proto::Status::Job& out) const {
  out.mutable_trees()->Assign(trees_.begin(), trees_.end());
  if (job_.cluster.fabric.HasPlan(job_.id) && job_.cluster.Paces(plan_.plan()))
    out.set_granted_bps(job_.cluster.fabric.Granted(job_.id).value_or(Rate()).bits_per_second());
}

}  // namespace banyan::scheduler
