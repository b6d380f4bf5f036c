#include "scheduler/feed/delivery.h"

#include <algorithm>
#include <ranges>

#include "base/status.h"
#include "base/text.h"
#include "net/control/messages.h"
#include "scheduler/plan_signer.h"

namespace banyan::scheduler {
namespace {

bool IsAbsent(const std::shared_ptr<FeedPeer>& member) {
  return member->open_calls > 0 || !member->peer->connected;
}

}  // namespace

const proto::Holding* FeedPeer::Find(uint64_t stamp) const {
  const auto found = std::ranges::find(
      holdings, stamp, [](const proto::Holding& holding) { return holding.version().stamp(); });
  return found == holdings.end() ? nullptr : &*found;
}

Delivery::Delivery(Cluster& cluster, Terms terms, absl::Time now)
    : cluster_(cluster), terms_(std::move(terms)), due_(now + patience()) {
  proto::SchedulerMessage message;
  proto::FeedOrder::Call& call = *message.mutable_feed()->mutable_call();
  call.set_delivery(static_cast<uint64_t>(terms_.id));
  *call.mutable_version() = terms_.version;
  for (const FeedPeers* side : {&terms_.sources, &terms_.sinks}) {
    call.set_receives(side == &terms_.sinks);
    for (const auto& member : *side) {
      ++member->open_calls;
      member->receiving |= call.receives();
      cluster_.outlet.Send(member->peer->id, message);
    }
  }
}

Delivery::~Delivery() {
  for (const auto& sink : terms_.sinks) sink->receiving = false;
}

void Delivery::OnPresent(const proto::FeedRequest::Present& present) {
  if (stage_ == Stage::kCalling) lacking_.AddListed(present.lacking());
}

void Delivery::OnAdmission(const Admission& admission) {
  if (stage_ > Stage::kRunning) return;
  if (!admission.error.ok()) return BreakOff(admission.error.message());
  trouble_ = admission.reason.empty() ? "" : "it is waiting for bandwidth: " + admission.reason;
  if (admission.share.value_or(0) <= 0) return;
  share_ = admission.share;
  if (stage_ == Stage::kRunning) SendShare();
}

void Delivery::OnBroken(Peer& from, const proto::Broken& broken, absl::Time now) {
  if (broken.no_datagrams()) cluster_.StopDatagrams(from, terms_.feed, broken.cause(), now);
  const std::optional<TransferPlan::Hop> hop = plan_.FindHop(broken);
  if (hop && dead_hops_.size() < kMaxDeadHops) {
    dead_hops_.push_back(*hop);
    plan_.ProbeRelays(now);
    for (const FeedPeer* end : {MemberAt(hop->parent), MemberAt(hop->child)}) {
      if (end != nullptr) cluster_.Ping(*end->peer);
    }
  }
  BreakOff(broken.cause());
}

std::optional<absl::Time> Delivery::Advance(absl::Time now) {
  if (stage_ == Stage::kCalling) {
    const bool sources_absent = std::ranges::any_of(terms_.sources, IsAbsent);
    if (now < due_ && (sources_absent || std::ranges::any_of(terms_.sinks, IsAbsent))) return due_;
    std::erase_if(terms_.sinks, [](const auto& sink) {
      sink->receiving = !IsAbsent(sink);
      return !sink->receiving;
    });
    if (sources_absent || terms_.sinks.empty()) return std::nullopt;
    if (const absl::Time ready = AwaitProbes(now); ready > now) return ready;
    if (const absl::Status status = Plan(now); !status.ok()) BreakOff(status.message());
  }
  if (stage_ == Stage::kRunning && std::ranges::all_of(terms_.sinks, [&](const auto& sink) {
        return sink->Find(terms_.version.stamp()) != nullptr;
      })) {
    for (const auto& sink : terms_.sinks) sink->alone_from.reset();
    End();
    return std::nullopt;
  }
  if (stage_ <= Stage::kRunning && LostSomebody()) BreakOff("one of its members has gone");
  if (stage_ == Stage::kAdmitting && share_) {
    if (const absl::Status status = Launch(); !status.ok()) BreakOff(status.message());
  }
  if (stage_ <= Stage::kRunning) {
    cluster_.fabric.Renew(terms_.id, now);
    return now + cluster_.lease() / 4;
  }
  if (std::exchange(stage_, Stage::kJudging) == Stage::kBroken) due_ = now + patience();
  if (now < due_) return due_;
  if (const std::optional<absl::Time> later = plan_.AwaitRelays(now)) return later;
  Judge(now);
  return std::nullopt;
}

std::vector<PeerPtr> Delivery::Members() const {
  std::vector<PeerPtr> members;
  for (const FeedPeers* side : {&terms_.sources, &terms_.sinks}) {
    for (const auto& member : *side) members.push_back(member->peer);
  }
  return members;
}

absl::Time Delivery::AwaitProbes(absl::Time now) {
  if (!cluster_.explorer.Explore(Members(), now)) return now;
  return probe_wait_.Until(
      absl::Milliseconds(terms_.sources.front()->peer->registration.timeout_ms()), now);
}

absl::Status Delivery::Plan(absl::Time now) {
  BANYAN_ASSIGN_OR_RETURN(const JobShape shape, ShapeFor(terms_.sinks));
  absl::Status status = plan_.Plan(shape);
  if (status.ok()) {
    stage_ = Stage::kAdmitting;
    cluster_.fabric.Request(terms_.id, {.upward = false, .averages = false}, now);
    return status;
  }
  for (const auto& sink : terms_.sinks) {
    BANYAN_ASSIGN_OR_RETURN(const JobShape alone, ShapeFor({sink}));
    if (!plan_.Plan(alone).ok()) sink->alone_from = now + cluster_.peer_timeout / 10;
  }
  return status;
}

absl::StatusOr<JobShape> Delivery::ShapeFor(const FeedPeers& sinks) const {
  const net::JobOptions& options = terms_.sources.front()->peer->options;
  JobShape shape{.name = terms_.feed,
                 .upward = false,
                 .model_bytes = lacking_.bytes(),
                 .min_rate = options.min_rate(),
                 .weight = options.weight(),
                 .fits_probes = cluster_.explorer.CanProbe(Members())};
  shape.routing = options.routing();
  double total = 0;
  for (const auto& source : terms_.sources) {
    const proto::Holding* holding = source->Find(terms_.version.stamp());
    if (holding == nullptr) return absl::UnavailableError("a source no longer has the version");
    shape.shard_nodes.push_back(source->peer->node());
    total += shape.shares.emplace_back(std::max<uint64_t>(holding->bytes(), 1));
  }
  for (double& share : shape.shares) share /= total;
  for (const auto& sink : sinks) shape.worker_nodes.push_back(sink->peer->node());
  return shape;
}

FeedPeer* Delivery::MemberAt(const TreeVertex& vertex) const {
  if (vertex.role == TreeVertex::Role::kRelay) return nullptr;
  return (vertex.role == TreeVertex::Role::kShard ? terms_.sources : terms_.sinks)[vertex.index]
      .get();
}

absl::Status Delivery::Launch() {
  const proto::Registration& lead = terms_.sources.front()->peer->registration;
  const PlanSettings settings{.name = terms_.feed,
                              .epoch = 1,
                              .timeout = absl::Milliseconds(lead.timeout_ms()),
                              .longest_dial = net::HopTimeout(cluster_.peer_timeout),
                              .options = terms_.sources.front()->peer->options};
  BANYAN_ASSIGN_OR_RETURN(std::vector<proto::Plan> plans,
                          plan_.Sign(settings, [&](const TreeVertex& vertex) -> const Peer& {
                            return *MemberAt(vertex)->peer;
                          }));
  const std::vector<uint64_t> ranges = lacking_.Listed();
  for (size_t source = 0; source < plans.size(); ++source) {
    proto::SchedulerMessage message;
    proto::FeedOrder::Send& send = *message.mutable_feed()->mutable_send();
    send.set_delivery(static_cast<uint64_t>(terms_.id));
    send.set_stamp(terms_.version.stamp());
    send.set_base(terms_.base);
    send.mutable_ranges()->Assign(ranges.begin(), ranges.end());
    send.mutable_trees()->Swap(plans[source].mutable_trees());
    send.set_rate_bps(plans[source].rate_bps());
    send.set_window_bytes(plans[source].window_bytes());
    cluster_.outlet.Send(terms_.sources[source]->peer->id, std::move(message));
  }
  stage_ = Stage::kRunning;
  SendShare();
  return absl::OkStatus();
}

void Delivery::SendShare() const {
  proto::SchedulerMessage message;
  message.mutable_feed()->mutable_share()->set_delivery(static_cast<uint64_t>(terms_.id));
  message.mutable_feed()->mutable_share()->set_share(share_.value_or(1));
  for (const auto& source : terms_.sources) cluster_.outlet.Send(source->peer->id, message);
}

bool Delivery::LostSomebody() const {
  const auto gone = [](const auto& member) { return !member->peer->connected; };
  return std::ranges::any_of(terms_.sources, gone) || std::ranges::any_of(terms_.sinks, gone) ||
         std::ranges::any_of(plan_.relays(),
                             [](const auto& entry) { return !entry.second->connected; });
}

void Delivery::BreakOff(std::string_view cause) {
  if (stage_ > Stage::kRunning) return;
  stage_ = Stage::kBroken;
  trouble_ = Printable(cause);
  End();
}

// A member that does not answer explains its dead hops.
void Delivery::Judge(absl::Time now) {
  const auto is_silent = [&](const TreeVertex& vertex) {
    const FeedPeer* member = MemberAt(vertex);
    const Peer& peer = member != nullptr ? *member->peer : *plan_.relays().at(vertex.node);
    return !peer.connected ||
           (member != nullptr ? peer.owes_report() : cluster_.suspects.IsAside(vertex.node));
  };
  for (const TransferPlan::Hop& hop : dead_hops_) {
    if (is_silent(hop.parent) || is_silent(hop.child)) continue;
    plan_.Blame(hop, false, now);
    if (FeedPeer* sink = MemberAt(hop.child)) sink->alone_from = now + cluster_.peer_timeout / 10;
  }
}

void Delivery::End() {
  plan_.Drop();
  proto::SchedulerMessage message;
  message.mutable_ended()->set_job(static_cast<uint64_t>(terms_.id));
  for (const auto& [node, relay] : plan_.relays()) cluster_.outlet.Send(relay->id, message);
  for (const FeedPeers* side : {&terms_.sources, &terms_.sinks}) {
    for (const auto& member : *side) cluster_.outlet.Send(member->peer->id, message);
  }
}

}  // namespace banyan::scheduler
