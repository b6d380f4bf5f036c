#include "worker/protocol/bounded_staleness.h"

#include <utility>

#include "base/status.h"

namespace banyan::worker {

void BoundedStaleness::Add(Call call) {
  const CallKind kind = call.kind;
  const bool broadcast = kind == CallKind::kBroadcastFromHere || kind == CallKind::kBroadcastToHere;
  open_.whole |= broadcast;
  if (broadcast || kind == CallKind::kPushRows) return ConsistencyPolicy::Add(std::move(call));

  const uint32_t tensor = call.tensor;
  // A pull's result takes its push's place, as an all-reduce's does.
  const auto earlier = open_copies_.find(tensor);
  const absl::StatusOr<Copy> copy =
      earlier != open_copies_.end() ? earlier->second : copies_.Take(tensor);
  const void* data = call.data;
  Completion copied = [](const absl::Status&) {};
  if (Downloads(kind)) {
    open_.step->calls.push_back(std::move(call));
  } else {
    copied = std::move(call.done);
  }
  if (!copy.ok()) {
    copied(copy.status());
    return copies_.queue()->Fail(copy.status());
  }
  open_copies_[tensor] = *copy;
  if (Downloads(kind)) open_results_.tensors[tensor] = {*copy, kind == CallKind::kAllReduce};
  Call own = copies_.CallOn(kind, tensor, *copy);
  if (!Uploads(kind)) return ConsistencyPolicy::Add(std::move(own));
  copies_.Transfer(
      tensor, data, copy->get(),
      [this, own = std::move(own), copied = std::move(copied)](const absl::Status& status) mutable {
        copied(status);
        if (status.ok()) rounds().Add(std::move(own));
      });
}

void BoundedStaleness::MakeRoundExact() {
  open_.whole = true;
  ConsistencyPolicy::MakeRoundExact();
}

void BoundedStaleness::EndRound(Completion done) {
  open_.step->done = std::move(done);
  open_.round = rounds().rounds_ended();
  open_results_.version = open_.round + 1;
  open_copies_.clear();
  coming_.push_back({std::exchange(open_results_, {})});
  // A broadcast has the caller's own memory.
  ConsistencyPolicy::EndRound(open_.whole ? Holding(open_.step) : nullptr);
  waiting_.push_back(std::exchange(open_, {}));
}

absl::StatusOr<absl::Time> BoundedStaleness::Advance(absl::Time now) {
  clock_.Note(!waiting_.empty(), now);
  BANYAN_ASSIGN_OR_RETURN(const absl::Time wake, ConsistencyPolicy::Advance(now));
  for (Coming& coming : coming_) {
    if (!coming.attendance && coming.results.version <= rounds().rounds_finished())
      coming.attendance = ConsistencyPolicy::attendance();
  }
  // A round's completion reads `version_`, so the next is answered only after it.
  while (!copies_.busy() && (TakeNextResults() || AnswerFirst())) continue;
  clock_.Note(!waiting_.empty(), now);
  return wake;
}

// At the latest, a round's own results answer it, so they stay until they have.
bool BoundedStaleness::TakeNextResults() {
  if (coming_.empty()) return false;
  auto& [results, attendance] = coming_.front();
  if (!attendance || (!waiting_.empty() && waiting_.front().round + 1 < results.version))
    return false;
  if (!results.tensors.empty()) {
    newest_ = std::move(results);
    newest_attendance_ = *std::move(attendance);
  }
  coming_.pop_front();
  return true;
}

bool BoundedStaleness::AnswerFirst() {
  if (waiting_.empty()) return false;
  const auto& [step, round, whole] = waiting_.front();
  const bool receives = !step->calls.empty();
  const uint64_t version = receives ? newest_.version : rounds().rounds_finished();
  if (version + (whole ? 0 : staleness_) <= round || !newest_.Covers(step->calls, copies_.model()))
    return false;
  version_ = version;
  attendance_ = receives ? newest_attendance_ : ConsistencyPolicy::attendance();
  newest_.Deliver(step, copies_);
  waiting_.pop_front();
  return true;
}

void BoundedStaleness::Fail(const absl::Status& error) {
  open_.step->status = error;
  for (const Waiting& waiting : waiting_) waiting.step->status = error;
}

void BoundedStaleness::Describe(proto::Report& report) const {
  report.mutable_work()->set_recent_compute_seconds(clock_.seconds());
}

}  // namespace banyan::worker
