#include "scheduler/feed/leg.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/status.h"
#include "net/control/messages.h"
#include "scheduler/plan_signer.h"

namespace banyan::scheduler {
namespace {

// However little a leg has to send, it gets this part of the bandwidth.
constexpr double kMinLegPart = 1e-3;
constexpr double kMinLegWeight = 1e-6;

}  // namespace

Leg::Leg(Cluster& cluster, JobId id, const std::string& feed, Audience audience, FeedPeers sources,
         FeedPeers sinks)
    : cluster_(cluster),
      id_(id),
      feed_(feed),
      audience_(std::move(audience)),
      sources_(std::move(sources)),
      held_(sources_.size()),
      sinks_(std::move(sinks)) {}

void Leg::OnHeld(const FeedPeer& source, uint64_t bytes) {
  const auto found = std::ranges::find(sources_, &source, &FeedPeerPtr::get);
  if (found != sources_.end()) held_[found - sources_.begin()] = bytes;
}

absl::Status Leg::Plan(double part, bool fits_probes, absl::Time now) {
  if (std::reduce(held_.begin(), held_.end()) < audience_.bytes)
    return absl::UnavailableError("a source no longer has the version");
  for (size_t source = 0; source < sources_.size(); ++source) {
    if (held_[source] == 0) sources_[source] = nullptr;
  }
  std::erase(sources_, nullptr);
  std::erase(held_, 0);
  const auto plan_for = [&](const FeedPeers& sinks) {
    JobShape shape = ShapeFor(sinks);
    shape.min_rate = shape.min_rate * part;
    shape.weight = std::max(shape.weight * std::max(part, kMinLegPart), kMinLegWeight);
    shape.fits_probes = fits_probes;
    return plan_.Plan(shape);
  };
  absl::Status status = plan_for(sinks_);
  if (status.ok()) {
    cluster_.fabric.Request(id_, {.upward = false, .averages = false}, now);
    return status;
  }
  for (const FeedPeerPtr& sink : sinks_) {
    if (!plan_for({sink}).ok()) sink->alone_from = now + cluster_.peer_timeout() / 10;
  }
  return status;
}

JobShape Leg::ShapeFor(const FeedPeers& sinks) const {
  const net::JobOptions& options = sources_.front()->peer->options;
  JobShape shape{.name = feed_,
                 .routing = options.routing(),
                 .upward = false,
                 .model_bytes = audience_.bytes,
                 .min_rate = options.min_rate(),
                 .weight = options.weight()};
  const auto total = static_cast<double>(std::reduce(held_.begin(), held_.end()));
  for (size_t source = 0; source < sources_.size(); ++source) {
    shape.shard_nodes.push_back(sources_[source]->peer->node());
    shape.shares.push_back(static_cast<double>(held_[source]) / total);
  }
  for (const FeedPeerPtr& sink : sinks) shape.worker_nodes.push_back(sink->peer->node());
  return shape;
}

void Leg::OnShare(double share) {
  share_ = share;
  if (sending_) SendShare();
}

absl::Status Leg::Advance(uint64_t stamp, uint64_t base, absl::Time now) {
  if (sending_ != 0) cluster_.fabric.Renew(id_, now);
  if (sending_ || !share_) return absl::OkStatus();
  const Peer& lead = *sources_.front()->peer;
  const PlanSettings settings{.name = feed_,
                              .epoch = 1,
                              .timeout = absl::Milliseconds(lead.registration.timeout_ms()),
                              .longest_dial = net::HopTimeout(cluster_.peer_timeout()),
                              .options = lead.options};
  BANYAN_ASSIGN_OR_RETURN(std::vector<proto::Plan> plans, plan_.Sign(settings, Members()));
  for (size_t source = 0; source < plans.size(); ++source) {
    proto::FeedOrder order;
    proto::FeedOrder::Send& send = *order.mutable_send();
    send.set_leg(static_cast<uint64_t>(id_));
    send.set_stamp(stamp);
    send.set_base(base);
    sources_[source]->sent.Pack(audience_.regions, *send.mutable_wanted());
    send.mutable_trees()->Swap(plans[source].mutable_trees());
    send.set_rate_bps(plans[source].rate_bps());
    send.set_window_bytes(plans[source].window_bytes());
    sources_[source]->Tell(cluster_.outlet, std::move(order));
  }
  sending_ = sources_.size();
  SendShare();
  return absl::OkStatus();
}

void Leg::SendShare() const {
  proto::FeedOrder order;
  order.mutable_share()->set_leg(static_cast<uint64_t>(id_));
  order.mutable_share()->set_share(share_.value_or(1));
  for (const FeedPeerPtr& source : sources_) source->Tell(cluster_.outlet, order);
}

void Leg::OnSent(absl::Time now) {
  if (!sending_ || *sending_ == 0) return;
  if (--*sending_ == 0) cluster_.fabric.Release(id_, now);
}

FeedPeer* Leg::MemberAt(const TreeVertex& vertex) const {
  if (vertex.role == TreeVertex::Role::kRelay) return nullptr;
  return (vertex.role == TreeVertex::Role::kShard ? sources_ : sinks_)[vertex.index].get();
}

bool Leg::LostRelay() const {
  return std::ranges::any_of(plan_.relays(),
                             [](const auto& entry) { return !entry.second->connected(); });
}

void Leg::End() {
  plan_.Drop();
  proto::SchedulerMessage message;
  message.mutable_ended()->set_job(static_cast<uint64_t>(id_));
  for (const auto& [node, relay] : plan_.relays()) cluster_.outlet.Send(relay->id, message);
  for (const FeedPeers* side : {&std::as_const(sources_), &sinks_}) {
    for (const FeedPeerPtr& member : *side) cluster_.outlet.Send(member->peer->id, message);
  }
}

TransferPlan::MemberAt Leg::Members() const {
  return [this](const TreeVertex& vertex) -> Peer& { return *MemberAt(vertex)->peer; };
}

void Leg::OnBroken(const proto::Broken& broken, absl::Time now) {
  plan_.NoteDeadHop(broken, Members(), now);
}

std::optional<absl::Time> Leg::Judge(absl::Time now) {
  const auto set_apart = [&](const TransferPlan::Hop& hop) {
    if (FeedPeer* sink = MemberAt(hop.child)) sink->alone_from = now + cluster_.peer_timeout() / 10;
  };
  return plan_.JudgeDeadHops(Members(), set_apart, now);
}

}  // namespace banyan::scheduler
