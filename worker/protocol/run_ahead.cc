#include "worker/protocol/run_ahead.h"

#include <utility>

#include "base/status.h"

namespace banyan {

absl::Status RunAhead::Add(Call call) {
  const CallKind kind = call.kind;
  const bool broadcast = kind == CallKind::kBroadcastFromHere || kind == CallKind::kBroadcastToHere;
  open_.whole |= broadcast;
  if (broadcast || kind == CallKind::kPushRows) return Pace::Add(std::move(call));

  const uint32_t tensor = call.tensor;
  // A pull's result takes its push's place, as an all-reduce's does.
  const auto earlier = open_copies_.find(tensor);
  const absl::StatusOr<Copy> copy =
      earlier != open_copies_.end() ? earlier->second : copies_.Take(tensor);
  absl::Status status = copy.status();
  if (copy.ok() && Uploads(kind)) status = copies_.Transfer(tensor, call.data, copy->get());
  if (Downloads(kind)) {
    open_.step->calls.push_back(std::move(call));
  } else {
    call.done(status);
  }
  if (!copy.ok() || !status.ok()) return status;
  open_copies_[tensor] = *copy;
  if (Downloads(kind)) open_results_.tensors[tensor] = {*copy, kind == CallKind::kAllReduce};
  return Pace::Add(copies_.CallOn(kind, tensor, *copy));
}

void RunAhead::MakeRoundExact() {
  open_.whole = true;
  Pace::MakeRoundExact();
}

void RunAhead::EndRound(Completion done) {
  open_.step->done = std::move(done);
  open_.round = rounds().rounds_ended();
  open_results_.version = open_.round + 1;
  open_copies_.clear();
  coming_.push_back(std::exchange(open_results_, {}));
  // A broadcast has the caller's own memory.
  Pace::EndRound(open_.whole ? Holding(open_.step) : nullptr);
  waiting_.push_back(std::exchange(open_, {}));
}

absl::StatusOr<absl::Time> RunAhead::Advance(absl::Time now) {
  clock_.Note(!waiting_.empty(), now);
  BANYAN_ASSIGN_OR_RETURN(const absl::Time wake, Pace::Advance(now));
  const uint64_t finished = rounds().rounds_finished();
  for (; !coming_.empty() && coming_.front().version <= finished; coming_.pop_front()) {
    const uint64_t version = coming_.front().version;
    if (!coming_.front().tensors.empty()) {
      newest_ = std::move(coming_.front());
      newest_attendance_ = Pace::attendance();
    }
    BANYAN_RETURN_IF_ERROR(Answer(version));
  }
  BANYAN_RETURN_IF_ERROR(Answer(finished));
  clock_.Note(!waiting_.empty(), now);
  return wake;
}

// At the latest, a round's own results answer it.
absl::Status RunAhead::Answer(uint64_t finished) {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    const auto& [step, round, whole] = waiting_.front();
    const bool receives = !step->calls.empty();
    const uint64_t version = receives ? newest_.version : finished;
    if (version + (whole ? 0 : staleness_) <= round ||
        !newest_.Covers(step->calls, copies_.model()))
      break;
    BANYAN_RETURN_IF_ERROR(newest_.Deliver(step->calls, copies_));
    version_ = version;
    attendance_ = receives ? newest_attendance_ : Pace::attendance();
  }
  return absl::OkStatus();
}

void RunAhead::Fail(const absl::Status& error) {
  open_.step->status = error;
  for (const Waiting& waiting : waiting_) waiting.step->status = error;
}

void RunAhead::Describe(proto::Report& report) const {
  report.mutable_work()->set_recent_compute_seconds(clock_.seconds());
}

}  // namespace banyan
