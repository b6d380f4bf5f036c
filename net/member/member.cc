#include "net/member/member.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/text.h"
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

void AddUsage(const RdmaUsage& usage, proto::Report::Rdma& out) {
  out.set_written(out.written() + usage.written);
  out.set_landed(out.landed() + usage.landed);
  out.set_posts(out.posts() + usage.posts);
  out.set_requests(out.requests() + usage.requests);
  out.set_completions(out.completions() + usage.completions);
  out.set_copies(out.copies() + usage.copies);
  out.set_registrations(out.registrations() + usage.registrations);
}

void AddUsage(const MulticastUsage& usage, proto::Report::Datagrams& out) {
  out.set_sent_bytes(out.sent_bytes() + usage.sent_bytes);
  out.set_unicast_repair_bytes(out.unicast_repair_bytes() + usage.unicast_repair_bytes);
  out.set_multicast_repair_bytes(out.multicast_repair_bytes() + usage.multicast_repair_bytes);
  out.set_slowdowns(out.slowdowns() + usage.slowdowns);
  out.set_received_bytes(out.received_bytes() + usage.received_bytes);
  out.set_rejected(out.rejected() + usage.rejected);
}

void AddOutflows(const Engine& engine, proto::Report& report) {
  for (const ConnectionTable::Sent& sent : engine.connections().AllSent()) {
    const Outflow outflow = engine.transport().OutflowOf(sent.connection);
    proto::Report::Outflow& added = *report.add_outflows();
    added.set_to(NodeOfLabel(sent.to));
    added.set_connection(static_cast<uint64_t>(sent.connection) * kMaxEngines + engine.index());
    added.set_delivered_bytes(sent.bytes - std::min(sent.bytes, outflow.backlog_bytes));
    added.set_stalled_seconds(absl::ToDoubleSeconds(outflow.stalled));
  }
  const ThreadLoad load = engine.transport().load();
  report.set_busy_seconds(std::max(report.busy_seconds(), absl::ToDoubleSeconds(load.busy)));
  report.set_late_seconds(std::max(report.late_seconds(), absl::ToDoubleSeconds(load.late)));
}

void AddEngine(Engine& engine, proto::Report& report) {
  const Engine::Counters& counters = engine.counters();
  auto& traffic = *report.mutable_traffic();
  traffic.set_sent_bytes(traffic.sent_bytes() + counters.sent_bytes);
  traffic.set_received_bytes(traffic.received_bytes() + counters.received_bytes);
  traffic.set_sent_tensor_bytes(traffic.sent_tensor_bytes() + counters.sent_tensor_bytes);
  traffic.set_received_tensor_bytes(traffic.received_tensor_bytes() +
                                    counters.received_tensor_bytes);
  report.set_streams(report.streams() + engine.streams());
  report.set_connections(report.connections() + engine.connections().size());
  report.set_buffer_bytes(report.buffer_bytes() + engine.pool().bytes());
  report.set_longest_turn_seconds(std::max<double>(
      report.longest_turn_seconds(), absl::ToDoubleSeconds(engine.transport().longest_turn())));
  for (const ConnectionTable::Hop& hop : engine.connections().Hops()) {
    proto::Report::Hop& added = *report.add_hops();
    added.set_to(hop.to);
    added.set_transport(hop.has_multicast ? "udp" : hop.carrier.name());
    added.set_why_tcp(hop.carrier.why_tcp);
    added.set_sent_bytes(hop.sent_bytes);
    added.set_received_bytes(hop.received_bytes);
    const Outflow outflow = engine.transport().OutflowOf(hop.connection);
    added.set_flows(outflow.flows);
    added.set_avoided_flows(outflow.avoided_flows);
  }
  AddOutflows(engine, report);
  if (report.has_rdma()) AddUsage(engine.transport().rdma_usage(), *report.mutable_rdma());
  const MulticastUsage& datagrams = counters.multicasts;
  if (datagrams.sent_bytes + datagrams.received_bytes + datagrams.rejected > 0)
    AddUsage(datagrams, *report.mutable_datagrams());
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
    : context_(std::move(context)), engines_(context_.engines, context_.park, context_.key, *this) {
  engines_.ForEach([&](Engine& each) { each.set_member(MemberId{context_.welcome.member()}); });
  SetHopTimeout();
}

void Member::SetHopTimeout() {
  const absl::Duration timeout = HopTimeout(absl::Milliseconds(context_.welcome.peer_timeout_ms()));
  engines_.ForEach([&](Engine& each) { each.set_hop_timeout(timeout); });
}

void Member::Register(proto::Registration registration) {
  registration.set_node(context_.node);
  *registration.mutable_address() = context_.address;
  registration.set_identity(context_.welcome.member());
  if (const ForwardingPlane* const plane = context_.engines.front().multicasts.plane)
    *registration.mutable_forwarding() = Describe(*plane);
  registration_ = std::move(registration);
  proto::ClientMessage message;
  *message.mutable_registration() = registration_;
  Send(std::move(message));
}

void Member::OnControl(const proto::SchedulerMessage& message, absl::Time real) {
  const absl::Time now = clock().Read(real);
  heard_at_ = now;
  if (outcome_) return;
  if (message.has_ping()) return SendReport();
  if (message.has_notice()) return Notify(Printable(message.notice()));
  if (message.has_probe()) return OnProbe(message.probe(), now);
  // A grant comes in every round, and concerns no engine.
  if (message.has_grant()) return OnMessage(message, now);
  const Engines::Pause pause(engines_);
  pause.Settle();
  if (outcome_) return;
  if (message.has_refusal()) {
    const absl::Status refusal = FromProto(message.refusal());
    Finish(refusal, Dismissal(refusal));
  } else {
    OnMessage(message, now);
  }
}

void Member::OnSchedulerLost(const absl::Status& cause) {
  if (outcome_ || scheduler_error_) return;
  scheduler_error_ = absl::UnavailableError(
      absl::StrCat("lost the scheduler at ", context_.scheduler, ": ", cause.message()));
  alone_ = true;
  context_.reconnect();
}

void Member::OnSchedulerBack(const proto::Welcome& welcome) {
  if (outcome_) return;
  const Engines::Pause pause(engines_);
  context_.welcome = welcome;
  SetHopTimeout();
  scheduler_error_.reset();
  heard_at_.reset();
  idle_since_.reset();
  proto::ClientMessage message;
  *message.mutable_registration() = registration_;
  AddRejoinState(*message.mutable_registration());
  Send(std::move(message));
  AskAgain();
}

void Member::SetNearCards(const std::vector<std::string>& ports) {
  proto::ClientMessage message;
  message.mutable_near_cards()->mutable_names()->Assign(ports.begin(), ports.end());
  *registration_.mutable_address()->mutable_near_cards() = message.near_cards();
  Send(std::move(message));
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

void Member::OnHopSlow(const TreeKey& tree, const TreePart::Child& child) {
  proto::ClientMessage message = BrokenMessage(tree, "");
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
  const absl::Time now = clock().Read(real);
  engine().budget().BeginTurn();
  const absl::Time burst_wake = AdvanceBursts(now);
  // Each side's work can give the other more: frames reach the member, and it submits frames.
  while (true) {
    const absl::Time tree_wake = engine().Poll(now);
    if (std::exchange(has_far_hop_, false) && !outcome_) SendFarHops();
    const bool was_alone = alone_;
    const absl::Time own_wake = outcome_ ? absl::InfiniteFuture() : Advance(now);
    const absl::Time wake = WatchScheduler(now);
    if (!engine().woken() && alone_ == was_alone)
      return clock().SleepUntil(std::min({wake, own_wake, tree_wake, burst_wake, NextTick(now)}));
  }
}

void Member::OnProbe(const proto::Probe& order, absl::Time now) {
  if (order.go()) {
    if (burst_) burst_->Go(order.ticket(), now);
    return;
  }
  const auto answer = [this](proto::Probed probed) {
    proto::ClientMessage message;
    *message.mutable_probed() = std::move(probed);
    Send(std::move(message));
  };
  burst_.emplace(context_.engines.front().transport, engine().pool(), order, answer, now);
}

void Member::OnBurstFrame(ConnectionId connection, const Frame& frame) {
  if (frame.header.type == FrameType::kBurst) {
    burst_receiver_.OnFrame(connection);
  } else if (burst_) {
    burst_->OnAck(connection, frame);
  }
}

absl::Time Member::AdvanceBursts(absl::Time now) {
  burst_receiver_.Advance(now);
  if (!burst_) return absl::InfiniteFuture();
  const std::optional<absl::Time> wake = burst_->Advance(now);
  if (!wake) burst_.reset();
  return wake.value_or(absl::InfiniteFuture());
}

absl::Time Member::PollEngine(size_t index, absl::Time real) {
  Engine& own = engines_[index];
  const absl::Time now = own.clock().Read(real);
  own.budget().BeginTurn();
  const absl::Time wake = own.Poll(now);
  return own.clock().SleepUntil(std::min(wake, NextTick(now)));
}

// An AwakeClock must not sleep for long.
absl::Time Member::NextTick(absl::Time now) const {
  return now + absl::Milliseconds(context_.welcome.peer_timeout_ms()) / 4;
}

absl::Time Member::WatchScheduler(absl::Time now) {
  if (outcome_) return absl::InfiniteFuture();
  const absl::Duration patience = absl::Milliseconds(context_.welcome.peer_timeout_ms());
  if (!heard_at_) heard_at_ = now;
  absl::Time due = *heard_at_ + patience;
  if (now >= due) {
    OnSchedulerLost(absl::UnavailableError("silent for " + absl::FormatDuration(patience)));
  }
  if (scheduler_error_) {
    idle_since_ = waits_out_scheduler() ? std::nullopt : std::optional(idle_since_.value_or(now));
    due = idle_since_.value_or(absl::InfiniteFuture()) + context_.timeout;
    if (failure_ || now >= due) Finish(failure_ ? failure_->cause : *scheduler_error_);
  } else if (failure_) {
    failure_->verdict_due = std::min(failure_->verdict_due, now + kVerdictTimeout);
    due = std::min(due, failure_->verdict_due);
    if (now >= due) Finish(failure_->cause);
  }
  return outcome_ ? absl::InfiniteFuture() : due;
}

proto::Report Member::Report() {
  const Engines::Pause pause(engines_);
  proto::Report report;
  if (!context_.address.cards().empty()) report.mutable_rdma();
  engines_.ForEach([&](Engine& each) { AddEngine(each, report); });
  if (const ForwardingPlane* const plane = context_.engines.front().multicasts.plane)
    *report.mutable_forwarding() = Describe(*plane);
  AddToReport(report);
  return report;
}

void Member::SendFarHops() {
  absl::Duration longest;
  engines_.ForEach([&](const Engine& each) {
    for (const ConnectionTable::Hop& hop : each.connections().Hops())
      longest = std::max(longest, hop.carrier.round_trip);
  });
  proto::ClientMessage message;
  message.set_round_trip_us(absl::ToInt64Microseconds(longest));
  Send(std::move(message));
}

void Member::SendReport() {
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
  if (!failing()) failure_ = Failure{cause};
  engines_.Mute();
}

void Member::Finish(const absl::Status& outcome, const Closure& farewell) {
  if (outcome_) return;
  const Engines::Pause pause(engines_);
  outcome_ = outcome;
  burst_.reset();
  engines_.Mute();
  SendReport();
  engines_.ForEach([&](Engine& each) { each.CloseAll(farewell); });
  OnFinished();
}

}  // namespace banyan::net
