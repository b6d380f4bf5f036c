#include "net/member/member.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "net/control/messages.h"

namespace banyan::net {
namespace {

constexpr absl::Duration kVerdictTimeout = absl::Seconds(3);

proto::ClientMessage BrokenMessage(const TreeKey& tree, std::string_view cause) {
  proto::ClientMessage message;
  message.mutable_broken()->set_job(static_cast<uint64_t>(tree.transfer.job));
  message.mutable_broken()->set_purpose(static_cast<uint32_t>(tree.transfer.purpose));
  message.mutable_broken()->set_epoch(tree.epoch);
  message.mutable_broken()->set_cause(cause);
  return message;
}

proto::Report::Rdma Describe(const RdmaUsage& usage) {
  proto::Report::Rdma out;
  out.set_written(usage.written);
  out.set_landed(usage.landed);
  out.set_posts(usage.posts);
  out.set_requests(usage.requests);
  out.set_completions(usage.completions);
  out.set_copies(usage.copies);
  out.set_registrations(usage.registrations);
  return out;
}

proto::Report::Datagrams Describe(const MulticastUsage& usage) {
  proto::Report::Datagrams out;
  out.set_sent_bytes(usage.sent_bytes);
  out.set_unicast_repair_bytes(usage.unicast_repair_bytes);
  out.set_multicast_repair_bytes(usage.multicast_repair_bytes);
  out.set_slowdowns(usage.slowdowns);
  out.set_received_bytes(usage.received_bytes);
  out.set_rejected(usage.rejected);
  return out;
}

proto::Forwarding Describe(const ForwardingPlane& plane) {
  const ForwardingPlane::State state = plane.state();
  proto::Forwarding out;
  out.set_id(plane.id());
  out.mutable_ports()->Assign(state.ports.begin(), state.ports.end());
  out.set_admissions(state.admissions);
  for (const auto& [outcome, count] : state.packets) {
    proto::Forwarding::Packets& added = *out.add_packets();
    added.set_outcome(outcome);
    added.set_count(count);
  }
  return out;
}

}  // namespace

Member::Member(MemberContext context)
    : context_(std::move(context)),
      engine_(context_.transport, context_.pool, context_.key, *this, context_.multicasts) {
  engine_.set_member(MemberId{context_.welcome.member()});
  engine_.budget() = context_.budget;
  engine_.set_hop_timeout(HopTimeout(absl::Milliseconds(context_.welcome.peer_timeout_ms())));
}

void Member::Register(proto::Registration registration) {
  registration.set_node(context_.node);
  *registration.mutable_address() = context_.address;
  registration.set_identity(context_.welcome.member());
  if (context_.multicasts.plane != nullptr)
    *registration.mutable_forwarding() = Describe(*context_.multicasts.plane);
  registration_ = std::move(registration);
  proto::ClientMessage message;
  *message.mutable_registration() = registration_;
  Send(std::move(message));
}

void Member::OnControl(const proto::SchedulerMessage& message, absl::Time real) {
  const absl::Time now = clock_.Read(real);
  heard_at_ = now;
  if (outcome_) return;
  if (message.has_ping()) {
    SendReport();
  } else if (message.has_refusal()) {
    const absl::Status refusal = FromProto(message.refusal());
    Finish(refusal, Dismissal(refusal));
  } else {
    OnMessage(message, now);
  }
}

void Member::OnSchedulerLost(const absl::Status& cause) {
  if (outcome_ || absence_) return;
  absence_ = absl::UnavailableError(
      absl::StrCat("lost the scheduler at ", context_.scheduler, ": ", cause.message()));
  alone_ = true;
  context_.reconnect();
}

void Member::OnSchedulerBack(const proto::Welcome& welcome) {
  if (outcome_) return;
  context_.welcome = welcome;
  engine_.set_hop_timeout(HopTimeout(absl::Milliseconds(welcome.peer_timeout_ms())));
  absence_.reset();
  heard_at_.reset();
  idle_since_.reset();
  proto::ClientMessage message;
  *message.mutable_registration() = registration_;
  AddRejoinState(*message.mutable_registration());
  Send(std::move(message));
  AskAgain();
}

void Member::OnHopDead(const TreeKey& tree, std::string_view parent, std::string_view child,
                       std::string_view cause) {
  proto::ClientMessage message = BrokenMessage(tree, cause);
  message.mutable_broken()->set_parent(parent);
  message.mutable_broken()->set_child(child);
  Send(std::move(message));
}

void Member::OnMulticastUnusable(const TreeKey& tree, std::string_view cause) {
  proto::ClientMessage message = BrokenMessage(tree, cause);
  message.mutable_broken()->set_no_datagrams(true);
  Send(std::move(message));
}

void Member::OnHopSlow(const TreePart& part, const TreePart::Child& child) {
  proto::ClientMessage message = BrokenMessage(part.key, "");
  message.mutable_broken()->set_child(child.label);
  message.mutable_broken()->set_lagging(child.ranks.size());
  Send(std::move(message));
}

void Member::ReportBroken(const TreeKey& tree, std::string_view cause, bool deserted) const {
  proto::ClientMessage message = BrokenMessage(tree, cause);
  message.mutable_broken()->set_deserted(deserted);
  Send(std::move(message));
}

absl::Time Member::Poll(absl::Time real) {
  const absl::Time now = clock_.Read(real);
  const absl::Time tick = now + absl::Milliseconds(context_.welcome.peer_timeout_ms()) / 4;
  engine_.budget().BeginTurn();
  // Each side's work can give the other more: frames reach the member, and it submits frames.
  while (true) {
    const absl::Time tree_wake = engine_.Poll(now);
    const bool was_alone = alone_;
    const absl::Time own_wake = outcome_ ? absl::InfiniteFuture() : Advance(now);
    const absl::Time wake = WatchScheduler(now);
    if (!engine_.woken() && alone_ == was_alone)
      return clock_.SleepUntil(std::min({wake, own_wake, tree_wake, tick}));
  }
}

absl::Time Member::WatchScheduler(absl::Time now) {
  if (outcome_) return absl::InfiniteFuture();
  const absl::Duration patience = absl::Milliseconds(context_.welcome.peer_timeout_ms());
  if (!heard_at_) heard_at_ = now;
  absl::Time due = *heard_at_ + patience;
  if (now >= due) {
    OnSchedulerLost(absl::UnavailableError("silent for " + absl::FormatDuration(patience)));
  }
  if (absence_) {
    idle_since_ = occupied() ? std::nullopt : std::optional(idle_since_.value_or(now));
    due = idle_since_.value_or(absl::InfiniteFuture()) + context_.timeout;
    if (awaited_ || now >= due) Finish(awaited_.value_or(*absence_));
  } else if (awaited_) {
    verdict_due_ = verdict_due_.value_or(now + kVerdictTimeout);
    due = std::min(due, *verdict_due_);
    if (now >= due) Finish(*awaited_);
  }
  return outcome_ ? absl::InfiniteFuture() : due;
}

proto::Report Member::Report() const {
  const Engine::Counters& counters = engine_.counters();
  proto::Report report;
  report.mutable_traffic()->set_sent_bytes(counters.sent_bytes);
  report.mutable_traffic()->set_received_bytes(counters.received_bytes);
  report.mutable_traffic()->set_sent_tensor_bytes(counters.sent_tensor_bytes);
  report.mutable_traffic()->set_received_tensor_bytes(counters.received_tensor_bytes);
  report.set_streams(engine_.streams());
  report.set_connections(engine_.connections().size());
  report.set_buffer_bytes(context_.pool.bytes());
  report.set_longest_turn_seconds(absl::ToDoubleSeconds(context_.transport.longest_turn()));
  for (const ConnectionTable::Hop& hop : engine_.connections().Hops()) {
    proto::Report::Hop& added = *report.add_hops();
    added.set_to(hop.to);
    added.set_transport(hop.has_multicast ? "udp" : hop.carrier.name());
    added.set_why_tcp(hop.carrier.why_tcp);
    added.set_connection(static_cast<uint64_t>(hop.connection));
    added.set_sent_bytes(hop.sent_bytes);
    added.set_received_bytes(hop.received_bytes);
  }
  if (!context_.address.cards().empty())
    *report.mutable_rdma() = Describe(context_.transport.rdma_usage());
  if (counters.multicasts.sent_bytes + counters.multicasts.received_bytes +
          counters.multicasts.rejected >
      0)
    *report.mutable_datagrams() = Describe(counters.multicasts);
  if (context_.multicasts.plane != nullptr)
    *report.mutable_forwarding() = Describe(*context_.multicasts.plane);
  return report;
}

void Member::SendReport() const {
  proto::ClientMessage message;
  *message.mutable_report() = Report();
  Send(std::move(message));
}

void Member::Fail(const absl::Status& cause) {
  if (failing()) return;
  proto::ClientMessage message;
  ToProto(cause, *message.mutable_failure());
  Send(std::move(message));
  AwaitVerdict(cause);
}

void Member::AwaitVerdict(const absl::Status& cause) {
  if (!failing()) awaited_ = cause;
}

void Member::Finish(const absl::Status& outcome, const Closure& farewell) {
  if (outcome_) return;
  outcome_ = outcome;
  SendReport();
  engine_.CloseAll(farewell);
  OnFinished();
}

}  // namespace banyan::net
