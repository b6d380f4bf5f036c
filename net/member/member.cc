#include "net/member/member.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "net/control/messages.h"

namespace banyan {
namespace {

constexpr absl::Duration kVerdictTimeout = absl::Seconds(3);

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

}  // namespace

Member::Member(MemberContext context)
    : context_(std::move(context)),
      switchboard_(context_.transport, context_.pool, context_.key, *this) {
  switchboard_.set_member(MemberId{context_.welcome.member()});
}

void Member::Register(proto::Registration registration) {
  registration.set_node(context_.node);
  *registration.mutable_address() = context_.address;
  proto::ClientMessage message;
  *message.mutable_registration() = std::move(registration);
  Send(std::move(message));
}

void Member::OnControl(const proto::SchedulerMessage& message, absl::Time now) {
  heard_at_ = now;
  if (outcome_) return;
  if (message.has_ping()) {
    SendReport();
  } else if (message.has_refusal()) {
    Finish(FromProto(message.refusal()));
  } else {
    OnMessage(message, now);
  }
}

void Member::OnSchedulerLost(const absl::Status& cause) {
  if (outcome_) return;
  lost_scheduler_ = true;
  Finish(absl::UnavailableError(
      absl::StrCat("lost the scheduler at ", context_.scheduler, ": ", cause.message())));
}

absl::Time Member::Poll(absl::Time now) {
  // Each side's work can give the other more: frames reach the member, and it submits frames.
  absl::Time wake = WatchScheduler(now);
  absl::Time own_wake = absl::InfiniteFuture();
  absl::Time tree_wake;
  do {
    tree_wake = switchboard_.Poll(now);
    if (!outcome_) own_wake = Advance(now);
  } while (switchboard_.woken());
  if (awaited_ && !verdict_due_) wake = WatchScheduler(now);
  return std::min({wake, own_wake, tree_wake});
}

absl::Time Member::WatchScheduler(absl::Time now) {
  if (outcome_) return absl::InfiniteFuture();
  const absl::Duration patience = absl::Milliseconds(context_.welcome.peer_timeout_ms());
  if (!heard_at_) heard_at_ = now;
  const absl::Time silent_at = *heard_at_ + patience;
  if (now >= silent_at) {
    OnSchedulerLost(absl::UnavailableError("silent for " + absl::FormatDuration(patience)));
  }
  if (!awaited_) return silent_at;
  if (!verdict_due_) verdict_due_ = now + kVerdictTimeout;
  const absl::Time due = *verdict_due_;
  if (now >= due) Finish(awaited_.value_or(absl::OkStatus()));
  return std::min(silent_at, due);
}

proto::Report Member::Report() const {
  const Switchboard::Counters& counters = switchboard_.counters();
  proto::Report report;
  report.mutable_traffic()->set_sent_bytes(counters.sent_bytes);
  report.mutable_traffic()->set_received_bytes(counters.received_bytes);
  report.mutable_traffic()->set_sent_tensor_bytes(counters.sent_tensor_bytes);
  report.mutable_traffic()->set_received_tensor_bytes(counters.received_tensor_bytes);
  report.set_streams(switchboard_.streams());
  report.set_connections(switchboard_.connections());
  report.set_buffer_bytes(context_.pool.bytes());
  for (const Switchboard::Hop& hop : switchboard_.Hops()) {
    proto::Report::Hop& added = *report.add_hops();
    added.set_to(hop.to);
    added.set_transport(hop.carrier.name());
    added.set_why_tcp(hop.carrier.why_tcp);
  }
  if (!context_.address.cards().empty())
    *report.mutable_rdma() = Describe(context_.transport.rdma_usage());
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

void Member::Finish(const absl::Status& outcome, const absl::Status& farewell) {
  if (outcome_) return;
  outcome_ = outcome;
  SendReport();
  switchboard_.CloseAll(farewell);
  OnFinished();
}

}  // namespace banyan
