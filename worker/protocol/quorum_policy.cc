#include "worker/protocol/quorum_policy.h"

#include <algorithm>

#include "base/status.h"

namespace banyan::worker {

void QuorumPolicy::EndRound(Completion done) {
  open_.step->done = std::move(done);
  const bool exact = open_.offer.exact;
  net::RoundIntent intent = std::move(open_.offer.intent);
  open_.offer = rounds().Proposal();
  open_.offer.exact = exact;
  open_.offer.intent = std::move(intent);
  open_.offer.need = exact ? net::Need::kAll : net::Need::kValues;
  turns_.push_back(std::exchange(open_, {}));
}

void QuorumPolicy::Barrier(Completion done) {
  Turn& turn = turns_.emplace_back();
  turn.step->done = std::move(done);
  turn.offer = rounds().Proposal();
  turn.offer.need = net::Need::kAll;
}

net::Need QuorumPolicy::NeedOf(const Turn& turn) {
  net::Need need = turn.offer.need;
  for (const Call& call : turn.step->calls) {
    const CallKind kind = call.kind;
    if (!Sends(turn, kind) || kind == CallKind::kPush || kind == CallKind::kPull) continue;
    const bool mean = kind == CallKind::kAllReduce || kind == CallKind::kPushRows;
    need = std::max(need, mean                       ? net::Need::kMeans
                          : kind == CallKind::kStore ? net::Need::kSender
                                                     : net::Need::kAll);
  }
  return need;
}

absl::StatusOr<absl::Time> QuorumPolicy::Advance(absl::Time now) {
  clock_.Note(!turns_.empty(), now);
  if (const net::RoundTerms* terms = rounds().begun_by_others())
    BANYAN_RETURN_IF_ERROR(Join(*terms));
  BANYAN_ASSIGN_OR_RETURN(const absl::Time wake, ConsistencyPolicy::Advance(now));
  if (!rounds().caught_up()) return wake;
  if (!version_) {
    version_ = ConsistencyPolicy::version();
    attendance_ = ConsistencyPolicy::attendance();
  }
  if (joined_ && rounds().rounds_finished() > *joined_) Conclude();
  if (!joined_) BANYAN_RETURN_IF_ERROR(ServeTurns());
  clock_.Note(!turns_.empty(), now);
  return wake;
}

absl::Status QuorumPolicy::Join(const net::RoundTerms& terms) {
  joined_ = rounds().rounds_finished();
  counted_ = !turns_.empty() && terms.participants.Has(rank_);
  newest_ = {};
  if (counted_) {
    const Turn& turn = turns_.front();
    for (const Call& call : turn.step->calls) {
      if (!Sends(turn, call.kind)) continue;
      rounds().Add(
          {call.kind, call.tensor, call.data, Holding(turn.step), call.gpu, call.root, call.rows});
    }
  }
  for (uint32_t tensor = 0; !counted_ && tensor < copies_.model().tensors.size(); ++tensor) {
    BANYAN_ASSIGN_OR_RETURN(const Copy copy, copies_.Take(tensor));
    newest_.tensors[tensor].copy = copy;
    rounds().Add(copies_.CallOn(CallKind::kListen, tensor, copy));
  }
  rounds().EndRound(nullptr);
  return absl::OkStatus();
}

void QuorumPolicy::Conclude() {
  joined_.reset();
  const uint64_t finished = rounds().rounds_finished();
  if (std::exchange(counted_, false)) return Answered(finished, ConsistencyPolicy::attendance());
  Results listened = std::exchange(newest_, {finished});
  const ListenResults& listen_results = rounds().listen_results();
  for (auto& [tensor, result] : listened.tensors) {
    if (listen_results.listened.Contains(tensor) && !listen_results.incomplete.Contains(tensor))
      newest_.tensors[tensor] = {std::move(result.copy), listen_results.means.Contains(tensor)};
  }
}

void QuorumPolicy::Answered(uint64_t version, const RoundAttendance& attendance) {
  version_ = version;
  attendance_ = attendance;
  if (turns_.front().late) ++late_;
  fetch_helps_ = true;
  turns_.pop_front();
}

absl::Status QuorumPolicy::ServeTurns() {
  const uint64_t finished = rounds().rounds_finished();
  if (finished < version()) return net::ProtocolError("the job has gone back, and nobody said so");
  // A turn's completion reads `version_`, so the next is answered only after it.
  while (!turns_.empty() && !copies_.busy()) {
    Turn& turn = turns_.front();
    const uint64_t lag = finished - version();
    turn.late |= lag > 0 && NeedOf(turn) != net::Need::kAll;
    const std::vector<Call>& calls = turn.step->calls;
    const bool gives = carries_ && !turn.spent && std::ranges::any_of(calls, Uploads, &Call::kind);
    const bool lacks = std::ranges::any_of(calls, Downloads, &Call::kind) &&
                       (newest_.version != finished || !newest_.Covers(calls, copies_.model()));
    if (!turn.late || gives || lacks || NeedOf(turn) >= net::Need::kSender) {
      // A turn that all-reduces counts in the round's divisor, and so must push as well. So must
      // one that stores, or its round would lack a contributor and wait for a straggler.
      const auto must_count = [](CallKind kind) {
        return kind == CallKind::kAllReduce || kind == CallKind::kStore;
      };
      turn.spent |= turn.late && !carries_ && std::ranges::none_of(calls, must_count, &Call::kind);
      Offer(turn, lag);
      break;
    }
    newest_.Deliver(turn.step, copies_);
    Answered(finished, ConsistencyPolicy::attendance());
  }
  return absl::OkStatus();
}

void QuorumPolicy::Offer(const Turn& turn, uint64_t lag) {
  const std::pair place(trees_.epoch(), rounds().rounds_finished());
  if (!rounds().may_offer() || std::exchange(offered_, place) == place) return;
  net::RoundTerms offer = turn.offer;
  offer.need = NeedOf(turn);
  offer.lag = static_cast<uint32_t>(std::min<uint64_t>(lag, UINT32_MAX));
  offer.compute_seconds = static_cast<float>(clock_.seconds());
  offer.upward = offer.averages = false;
  for (const Call& call : turn.step->calls) {
    if (!Sends(turn, call.kind) || !Uploads(call.kind)) continue;
    offer.upward = true;
    offer.averages |= call.kind != CallKind::kStore && call.kind != CallKind::kBroadcastFromHere;
  }
  // A worker whose gradients are dropped must not thin the mean out.
  if ((turn.late || turn.spent) && !offer.averages) offer.samples = 0;
  rounds().Offer(offer);
}

absl::Status QuorumPolicy::Detach() {
  const bool counted = std::exchange(counted_, false);
  joined_.reset();
  offered_.reset();
  newest_ = {};
  rounds().Detach();
  if (!counted) return absl::OkStatus();
  Turn& turn = turns_.front();
  turn.spent = true;
  return NeedOf(turn) == net::Need::kValues
             ? absl::OkStatus()
             : Rewound("this worker stopped answering, and the job has gone on without it");
}

std::optional<net::IndexSet> QuorumPolicy::Lacking() const {
  // A connection that is being torn down may still have the caller's memory.
  if (turns_.empty() || turns_.front().step.use_count() > 1 || copies_.busy()) return std::nullopt;
  net::IndexSet tensors;
  const Turn dropped{turns_.front().step, turns_.front().offer, true, true};
  if (!fetch_helps_ || NeedOf(dropped) != net::Need::kValues) return tensors;
  for (const Call& call : dropped.step->calls) {
    if (call.kind == CallKind::kPull) tensors.Add(call.tensor);
  }
  return tensors;
}

void QuorumPolicy::OnFetched(const Results& fetched, const RoundAttendance& attendance) {
  if (turns_.empty() || !fetched.Covers(turns_.front().step->calls, copies_.model())) return;
  // Where no round has ended since this worker's last, the job may be waiting for the worker.
  fetch_helps_ = fetched.version > version() && !attendance.throughout.empty();
  if (!fetch_helps_) return;
  fetched.Deliver(turns_.front().step, copies_);
  turns_.front().late = true;
  Answered(fetched.version, attendance);
}

void QuorumPolicy::Fail(const absl::Status& error) {
  open_.step->status = error;
  for (const Turn& turn : turns_) turn.step->status = error;
}

void QuorumPolicy::Describe(proto::Report& report) const {
  report.set_rounds_ended(rounds().rounds_finished() + (turns_.empty() ? 0 : 1));
  report.set_calls_in_round(calls_in_round());
  report.mutable_work()->set_recent_compute_seconds(clock_.seconds());
  report.mutable_work()->set_late(late_);
}

}  // namespace banyan::worker
