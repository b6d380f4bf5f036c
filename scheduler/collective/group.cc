#include "scheduler/collective/group.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/collect.h"
#include "base/random.h"
#include "base/status.h"
#include "base/text.h"
#include "net/control/messages.h"
#include "net/wire/collective.h"

namespace banyan::scheduler {
namespace {

// Trees are planned for at least this payload, and again for one that is so many times larger.
constexpr uint64_t kMinPlannedBytes = 16 * kMiB;
constexpr uint64_t kPlannedGrowth = 8;
constexpr uint32_t kNegotiationFanOut = 16;
constexpr size_t kMaxRanksNamed = 8;

// The negotiation's tree is shallow, and takes no relay, because only its delay counts.
JobPlan NegotiationPlan(const std::vector<PeerPtr>& peers) {
  JobTree tree{.rate = Rate::Gbps(1)};
  for (uint32_t place = 0; place < peers.size(); ++place) {
    tree.vertices.push_back({place == 0 ? TreeVertex::Role::kShard : TreeVertex::Role::kWorker,
                             place, peers[place]->node(),
                             place == 0 ? 0 : (place - 1) / kNegotiationFanOut});
  }
  return {.trees = {{std::move(tree)}}};
}

// Each hop holds a chunk up for about as long as all trees together take to move one.
uint32_t ChooseGroupChunk(const proto::Plan& plan) {
  constexpr double kSeconds = 0.0005;
  const double wanted = plan.rate_bps() > 0 ? plan.rate_bps() / 8 * kSeconds : kMiB;
  const uint64_t bytes = std::bit_floor(
      std::min(static_cast<uint64_t>(std::clamp<double>(wanted, 16 * kKiB, 256 * kKiB)),
               plan.window_bytes() / net::kChunksPerWindow));
  // With its header, a frame then fills whole packets of the kernel's.
  return bytes >= 64 * kKiB ? bytes / 8 * 7 : bytes;
}

}  // namespace

Group::Group(Cluster& cluster, JobId id, const std::string& world, const RankStates& rank_states,
             const std::vector<Rank>& ranks)
    : cluster_(cluster),
      id_(id),
      world_(world),
      rank_states_(rank_states),
      plan_(cluster, net::ExchangeTransfer(id)) {
  for (const Rank rank : ranks) places_.push_back({rank});
}

absl::Status Group::OnRequest(const Peer& peer, const proto::GroupRequest& request,
                              absl::Time now) {
  const auto place = std::ranges::find(places_, peer.rank(), &Place::rank);
  if (place == places_.end()) return net::ProtocolError("a rank speaks for a group that lacks it");
  place->has_come = true;
  if (request.has_end()) {
    place->has_ended = true;
    End(net::FromProto(request.end()));
  } else if (stage_ == Stage::kEnded) {
    TellEnd(*place);
  } else if (request.has_ready()) {
    OnReady(*place, request, now);
  } else if (request.has_inquire()) {
    proto::GroupOrder order;
    order.set_diagnosis(Diagnose());
    Tell(*place, std::move(order));
  } else if (stage_ == Stage::kRunning && request.epoch() == epoch_) {
    request.has_reserve() ? OnReserve(request.reserve(), now) : Release(now);
  }
  return absl::OkStatus();
}

void Group::OnReady(Place& place, const proto::GroupRequest& request, absl::Time now) {
  const proto::GroupRequest::Ready& ready = request.ready();
  if (ready.roster() != 0) roster_ = ready.roster();
  if (request.epoch() < epoch_ && stage_ == Stage::kRunning) return;
  place.ready = true;
  epoch_ = std::max(epoch_, request.epoch());
  if (stage_ != Stage::kRunning) return;
  ++faults_;
  wait_reason_ = Printable(ready.cause());
  plans_anew_ = true;
  not_before_ = now + cluster_.peer_timeout() / 100;
  Halt();
}

void Group::OnBack(Rank rank) {
  const auto place = std::ranges::find(places_, rank, &Place::rank);
  if (place == places_.end()) return;
  if (stage_ == Stage::kRunning) Halt();
  place->ready = false;
}

void Group::OnReserve(uint64_t bytes, absl::Time now) {
  if (planned_bytes_ == 0 || bytes > planned_bytes_ * kPlannedGrowth) {
    planned_bytes_ = std::max(bytes, kMinPlannedBytes);
    plans_anew_ = true;
    return Halt();
  }
  reserved_ = true;
  cluster_.fabric.Request(id_, {.typical = false}, now);
}

void Group::OnAdmission(const Admission& admission) {
  if (stage_ != Stage::kRunning || !reserved_) return;
  if (!admission.error.ok()) return End(admission.error);
  wait_reason_ = admission.reason.empty() ? "" : "it is waiting for bandwidth: " + admission.reason;
  const double share = admission.share.value_or(0);
  if (share <= 0) return;
  if (plan_.plan().epoch != signed_plan_ || Settings().round_trip > signed_round_trip_)
    return Halt();
  const OneWayGain gain = cluster_.fabric.GainOfOneWay(id_);
  proto::GroupOrder order;
  order.mutable_share()->set_both_ways(share);
  order.mutable_share()->set_down_only(share * std::max(gain.down, 1.0));
  order.mutable_share()->set_up_only(share * std::max(gain.up, 1.0));
  Tell(places_.front(), std::move(order));
}

// Ranks that halt at the scheduler's wish cut off hops that are still opening, which is no fault.
void Group::OnBroken(const proto::Broken& report, absl::Time now) {
  if (report.epoch() != epoch_ || !signed_plan_) return;
  if (stage_ == Stage::kRunning || (stage_ == Stage::kGathering && now < not_before_))
    plan_.NoteDeadHop(report, Members(), now);
}

void Group::Halt() {
  stage_ = Stage::kGathering;
  proto::GroupOrder order;
  order.set_halt(true);
  for (const Place& place : places_) {
    if (!place.ready) Tell(place, order);
  }
}

void Group::End(const absl::Status& why) {
  if (std::exchange(stage_, Stage::kEnded) == Stage::kEnded) return;
  outcome_ = why;
  plan_.Drop();
  reserved_ = false;
  trees_.clear();
  for (const Place& place : places_) {
    if (place.has_come && !place.has_ended) TellEnd(place);
  }
}

void Group::Release(absl::Time now) {
  if (std::exchange(reserved_, false)) cluster_.fabric.Release(id_, now);
}

absl::Time Group::Advance(absl::Time now) {
  if (stage_ != Stage::kRunning || !PeerAt(0).connected()) Release(now);
  if (stage_ == Stage::kGathering) return Gather(now);
  if (!reserved_) return absl::InfiniteFuture();
  cluster_.fabric.Renew(id_, now);
  return now + cluster_.lease() / 4;
}

absl::Time Group::WatchRanks(absl::Time now) {
  absl::Time due = absl::InfiniteFuture();
  for (const Place& place : places_) {
    const RankState& state = rank_states_[place.rank];
    // A rank whose session alone has broken is back within this time.
    due = std::min(due, state.gone_at + cluster_.peer_timeout() / 5);
    if (now < due) continue;
    End(absl::AbortedError(
        absl::StrCat("rank ", place.rank, " on ", state.peer->node(), " ", state.how_lost)));
    return absl::InfiniteFuture();
  }
  return due;
}

absl::Time Group::Gather(absl::Time now) {
  const auto is_ready = [&](const Place& place) {
    return place.ready && rank_states_[place.rank].connected();
  };
  if (!std::ranges::all_of(places_, is_ready)) return WatchRanks(now);
  if (now < not_before_) return not_before_;
  if (const auto later = plan_.JudgeDeadHops(Members(), [](const auto& /*hop*/) {}, now))
    return *later;
  if (roster_ != 0 && roster_ != Roster()) {
    End(absl::AbortedError("a rank has been restarted without the others"));
    return absl::InfiniteFuture();
  }
  if (planned_bytes_ > 0 && cluster_.explorer.Explore(Peers(), now)) {
    const absl::Time ready = probe_wait_.Until(Settings().timeout, now);
    if (ready > now) return ready;
  }
  absl::Status status = planned_bytes_ > 0 && plans_anew_ ? Plan() : absl::OkStatus();
  // A link may come back, and a plan may do without a relay that has just gone.
  bool may_mend = !absl::IsInvalidArgument(status);
  if (status.ok()) {
    status = Launch();
    may_mend = absl::IsUnavailable(status);
  }
  if (status.ok()) return absl::InfiniteFuture();
  if (!may_mend) End(status);
  wait_reason_ = Printable(status.message());
  plans_anew_ = true;
  return not_before_ = now + cluster_.peer_timeout() / 40;
}

absl::Status Group::Plan() {
  const net::JobOptions& options = PeerAt(0).options;
  const std::vector<PeerPtr> peers = Peers();
  JobShape shape{.name = world_,
                 .routing = options.routing(),
                 .combine = options.combines(),
                 .model_bytes = planned_bytes_,
                 .min_rate = options.min_rate(),
                 .weight = options.weight(),
                 .fits_probes = cluster_.explorer.CanProbe(peers),
                 .shares = std::vector(peers.size(), 1.0 / static_cast<double>(peers.size()))};
  for (const PeerPtr& peer : peers) shape.worker_nodes.push_back(peer->node());
  shape.shard_nodes = shape.worker_nodes;
  return plan_.Plan(shape);
}

PlanSettings Group::Settings() const {
  const Peer& lead = PeerAt(0);
  PlanSettings settings{.name = world_,
                        .epoch = epoch_ + 1,
                        .timeout = absl::Milliseconds(lead.registration.timeout_ms()),
                        .longest_dial = 2 * net::HopTimeout(cluster_.peer_timeout()),
                        .options = lead.options};
  settings.round_trip = std::max(settings.round_trip, plan_.LongestRoundTrip(Peers()));
  return settings;
}

absl::Status Group::Launch() {
  const std::vector<PeerPtr> peers = Peers();
  PlanSettings for_negotiation = Settings();
  for_negotiation.chunk_bytes = net::kMaxNegotiationBytes;
  BANYAN_ASSIGN_OR_RETURN(const std::vector<proto::Plan> negotiation,
                          SignPlan(net::NegotiationTransfer(id_), NegotiationPlan(peers),
                                   for_negotiation, cluster_, Members()));
  proto::GroupOrder common;
  proto::GroupOrder::Trees& trees = *common.mutable_trees();
  trees.set_roster(Roster());
  std::vector<proto::Plan> plans(peers.size());
  if (planned_bytes_ > 0) {
    PlanSettings settings = Settings();
    settings.workers_are_roots = true;
    // A rank takes its buffers back by cutting these trees' connections, which no others may share.
    settings.era = RandomBits(static_cast<uint64_t>(id_), settings.epoch);
    BANYAN_ASSIGN_OR_RETURN(plans, plan_.Sign(settings, Members()));
    signed_plan_ = plan_.plan().epoch;
    signed_round_trip_ = settings.round_trip;
    trees_ = plan_.Summarize();
    for (const std::vector<JobTree>& of_root : plan_.plan().trees) {
      proto::GroupOrder::Trees::Root& root = *trees.add_roots();
      for (const JobTree& tree : of_root) root.add_rates(tree.rate.bits_per_second());
    }
    trees.set_planned_bytes(planned_bytes_ * kPlannedGrowth);
    trees.set_chunk_bytes(ChooseGroupChunk(plans.front()));
    trees.set_needs_grant(std::ranges::any_of(
        peers, [&](const PeerPtr& peer) { return peer->node() != peers.front()->node(); }));
  }
  plans.front().add_trees(negotiation.front().trees(0));
  ++epoch_;
  roster_ = trees.roster();
  stage_ = Stage::kRunning;
  plans_anew_ = false;
  for (size_t place = 0; place < places_.size(); ++place) {
    places_[place].ready = false;
    proto::GroupOrder order = common;
    order.mutable_trees()->mutable_openings()->Swap(plans[place].mutable_trees());
    Tell(places_[place], std::move(order));
  }
  return absl::OkStatus();
}

uint64_t Group::Roster() const {
  uint64_t roster = 0;
  for (const Place& place : places_)
    roster = RandomBits(roster, rank_states_[place.rank].peer->identity());
  return roster | 1;
}

std::string Group::Diagnose() const {
  std::vector<std::string> causes;
  for (const Place& place : places_) {
    const RankState& state = rank_states_[place.rank];
    if (state.connected() && (place.ready || stage_ == Stage::kRunning)) continue;
    const std::string_view cause = !state.peer          ? "has not reached the scheduler"
                                   : !state.connected() ? std::string_view(state.how_lost)
                                   : place.has_come     ? "does not answer"
                                                        : "has not called it";
    causes.push_back(absl::StrCat("rank ", place.rank,
                                  state.peer ? " on " + state.peer->node() : "", " ", cause));
  }
  if (const size_t all = causes.size(); all > kMaxRanksNamed) {
    causes.resize(kMaxRanksNamed);
    causes.push_back(absl::StrCat(all - kMaxRanksNamed, " more ranks are missing"));
  }
  const auto unknown = [&](const Place& place) { return !rank_states_[place.rank].peer; };
  if (const auto known = std::ranges::find_if_not(places_, unknown);
      known != places_.end() && std::ranges::any_of(places_, unknown)) {
    std::ranges::move(
        cluster_.refusals.Describe(rank_states_[known->rank].peer->registration.job()),
        std::back_inserter(causes));
  }
  return causes.empty() ? wait_reason_ : absl::StrJoin(causes, "; ");
}

bool Group::forgotten() const {
  return stage_ == Stage::kEnded && std::ranges::all_of(places_, [&](const Place& place) {
           return place.has_ended || rank_states_[place.rank].has_gone();
         });
}

void Group::Describe(proto::Status::Job& out) const {
  out.set_regroupings(out.regroupings() + faults_);
  if (out.trees().empty()) out.mutable_trees()->Assign(trees_.begin(), trees_.end());
  if (reserved_ && cluster_.Paces(plan_.plan())) {
    out.set_granted_bps(out.granted_bps() +
                        cluster_.fabric.Granted(id_).value_or(Rate()).bits_per_second());
  }
  if (stage_ != Stage::kGathering || out.state() != "running") return;
  out.set_state(faults_ > 0 ? "recovering" : "waiting");
  if (const std::string cause = Diagnose(); !cause.empty()) out.set_detail(cause);
}

TransferPlan::MemberAt Group::Members() const {
  return [this](const TreeVertex& vertex) -> Peer& { return PeerAt(vertex.index); };
}

std::vector<PeerPtr> Group::Peers() const {
  return Collect(places_, [&](const Place& place) { return rank_states_[place.rank].peer; });
}

void Group::Tell(const Place& place, proto::GroupOrder order) const {
  const RankState& state = rank_states_[place.rank];
  if (!state.connected()) return;
  order.set_group(static_cast<uint64_t>(id_));
  order.set_epoch(epoch_);
  proto::SchedulerMessage message;
  *message.mutable_group() = std::move(order);
  cluster_.outlet.Send(state.peer->id, std::move(message));
}

void Group::TellEnd(const Place& place) const {
  proto::GroupOrder order;
  net::ToProto(outcome_, *order.mutable_ended());
  Tell(place, std::move(order));
}

}  // namespace banyan::scheduler
