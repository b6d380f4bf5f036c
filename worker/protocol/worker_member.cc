#include "worker/protocol/worker_member.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "model/model_proto.h"
#include "net/control/messages.h"
#include "net/control/registration.h"
#include "net/wire/round_report.h"

namespace banyan {
namespace {

// Compressing more than this in one turn would keep the first chunks from leaving meanwhile.
constexpr uint64_t kMostCompressedInTurn = kMiB;

void Complete(Completion& completion, const absl::Status& status) {
  if (completion) std::exchange(completion, nullptr)(status);
}

}  // namespace

WorkerMember::WorkerMember(MemberContext context, proto::Registration registration,
                           Completion joined)
    : Member(std::move(context)),
      rank_(registration.rank()),
      timeout_(absl::Milliseconds(registration.timeout_ms())),
      joined_(std::move(joined)),
      compression_(CompressionOf(registration.options())),
      trees_(registration.options().shards()) {
  registration.set_role(proto::ROLE_WORKER);
  Register(std::move(registration));
}

void WorkerMember::Declare(Model model, Completion done, GpuTensors gpus) {
  if (outcome()) return done(error_);
  model_ = std::move(model);
  lanes_ = model_.lanes();
  codec_ = std::make_unique<WorkerCodec>(compression_, model_, switchboard().encoder(), pool(),
                                         std::move(gpus));
  declared_ = std::move(done);
  for (const OptimizerSettings& settings : model_.optimizers) {
    learning_rates_.push_back(settings.learning_rate);
  }
  proto::ClientMessage message;
  ToProto(model_, *message.mutable_declaration());
  Send(std::move(message));
}

void WorkerMember::Add(Call call) {
  if (outcome()) return call.done(error_);
  Round& round = RoundAt(rounds_ended_);
  if (Uploads(call.kind) && !round.learning_rates) round.learning_rates = learning_rates_;
  if (absl::Status status = round.calls.Add(std::move(call)); !status.ok()) FailHere(status);
}

void WorkerMember::MakeRoundExact() {
  if (!outcome()) RoundAt(rounds_ended_).exact = true;
}

void WorkerMember::EndRound(Completion done) {
  if (outcome()) return done(error_);
  Round& round = RoundAt(rounds_ended_++);
  if (!round.learning_rates) round.learning_rates = learning_rates_;
  round.calls.End(std::move(done));
}

void WorkerMember::Barrier(Completion done) {
  if (outcome()) return done(error_);
  barriers_.push_back(std::move(done));
}

void WorkerMember::Stop() {
  leaving_ = true;
  if (CallsInOpenRound() > 0) FailHere(absl::AbortedError("it left in the middle of a round"));
}

void WorkerMember::CheckStall(absl::Time now) {
  if (failing() || now - moved_at_ < timeout_) return;
  proto::ClientMessage message;
  proto::Stall& stall = *message.mutable_stall();
  if (joined_) {
    stall.set_wait(proto::Stall::WAIT_JOIN);
  } else if (declared_) {
    stall.set_wait(proto::Stall::WAIT_DECLARE);
  } else if (!barriers_.empty()) {
    stall.set_wait(proto::Stall::WAIT_BARRIER);
    stall.set_number(barriers_passed_);
  } else {
    stall.set_wait(proto::Stall::WAIT_ROUND);
    stall.set_number(leave_sent_ && rounds_finished_ > 0 ? rounds_finished_ - 1 : rounds_finished_);
  }
  if (!trees_.complete()) {
    stall.set_detail("no stream has come from " + trees_.missing_shards().Describe("shard"));
  }
  Send(std::move(message));
  AwaitVerdict(
      absl::DeadlineExceededError(absl::StrCat("nothing moved for ", absl::FormatDuration(timeout_),
                                               ", and the scheduler does not answer")));
}

void WorkerMember::OnMessage(const proto::SchedulerMessage& message, absl::Time /*now*/) {
  if (message.has_assembled()) {
    Complete(joined_, absl::OkStatus());
  } else if (message.has_start()) {
    OnJobStart(message.start());
  } else if (message.has_ended()) {
    const absl::Status error = FromProto(message.ended().error());
    if (!error.ok()) return Finish(error);
    Finish(error, absl::CancelledError(
                      absl::StrCat("worker ", rank_, " on ", node(), " has left the job")));
  }
}

// A barrier proves every hop of the lead tree, and that every worker has the layout and its trees.
void WorkerMember::OnJobStart(const proto::Start& start) {
  const std::vector<double> shares(start.shares().begin(), start.shares().end());
  blocks_ = LayOutBlocks(model_, shares);
  Barrier(std::exchange(declared_, nullptr));
}

void WorkerMember::OnFinished() {
  error_ = outcome().value_or(absl::OkStatus());
  if (error_.ok()) error_ = absl::FailedPreconditionError("the worker has left its job");
  Complete(joined_, error_);
  Complete(declared_, error_);
  for (Completion& barrier : std::exchange(barriers_, {})) barrier(error_);
  rounds_.clear();
  // Waits until the GPUs have stopped using the caller's tensors.
  codec_.reset();
  gate_.OpenForGood();
}

proto::Report WorkerMember::Report() const {
  proto::Report report = Member::Report();
  report.set_rounds_ended(rounds_ended_);
  report.set_calls_in_round(CallsInOpenRound());
  report.set_barriers_entered(barriers_passed_ + barriers_.size());
  report.set_result_bytes(result_bytes_);
  report.set_waits_for_stream(!gate_.empty());
  return report;
}

absl::Status WorkerMember::OnTreeOpened(const TreePart& part) {
  if (outcome()) return absl::CancelledError("it has left the job");
  if (part.rank != rank_ || part.key.shard >= trees_.rates().size() || part.lanes != lanes_) {
    return ProtocolError("the plan is for another worker");
  }
  if (trees_.Add(part)) {
    // Requests that were on their way up the old lead tree are lost.
    striped_ = false;
    barriers_sent_ = barriers_passed_;
    if (!rounds_.empty()) rounds_.front().asked_upward.reset();
  }
  return absl::OkStatus();
}

void WorkerMember::OnTreeClosed(const TreeKey& tree, const absl::Status& cause) {
  if (tree.epoch != trees_.epoch() || cause.ok()) return;
  if (!IsDeparture(cause)) return Fail(cause);
  departure_ = cause;
  lead_tree_gone_ |= tree.leads();
}

void WorkerMember::OnTreeFrame(const TreeKey& tree, Frame frame) {
  if (tree.epoch != trees_.epoch() || failing()) return;
  if (absl::Status status = Handle(std::move(frame)); !status.ok()) FailHere(status);
}

Payload WorkerMember::PlaceChunk(const FrameHeader& header, Direct direct) {
  return rounds_.empty() || failing() ? Payload() : rounds_.front().calls.Place(header, direct);
}

absl::Status WorkerMember::Handle(Frame frame) {
  switch (frame.header.type) {
    case FrameType::kStart:
      return OnRoundStart(std::move(frame));
    case FrameType::kResume:
      for (; barriers_passed_ < frame.header.round && !barriers_.empty(); ++barriers_passed_) {
        barriers_.front()(absl::OkStatus());
        barriers_.pop_front();
        step_began_at_.reset();
      }
      return absl::OkStatus();
    default:
      break;
  }
  if (rounds_.empty() || frame.header.round != rounds_finished_) {
    return ProtocolError("a result came outside its round");
  }
  if (frame.header.type == FrameType::kFinish) {
    ++rounds_.front().lanes_finished;
    rounds_.front().up_bytes += uint64_t{frame.header.value} * kFinishUnit;
    return absl::OkStatus();
  }
  result_bytes_ += frame.payload.size();
  return rounds_.front().calls.OnDown(std::move(frame));
}

absl::Status WorkerMember::OnRoundStart(Frame frame) {
  if (frame.header.round < rounds_finished_) return absl::OkStatus();
  if (frame.header.round > rounds_finished_ || codec_ == nullptr)
    return ProtocolError("a round started out of turn");
  BANYAN_ASSIGN_OR_RETURN(RoundTerms terms, RoundTerms::DecodeStart(frame.payload.view()));
  Round& round = RoundAt(rounds_finished_);
  if (round.start && round.terms.revision >= terms.revision) return absl::OkStatus();
  if (!round.start && (!schedule_ || schedule_->sizes() != terms.chunks)) {
    schedule_ = std::make_unique<ChunkSchedule>(model_, blocks_, terms.chunks);
    striped_ = false;
  }
  if (!round.start) codec_->StartRound(terms.codecs.up, terms.exact);
  round.calls.Start(*schedule_);
  round.start = std::move(frame);
  round.terms = std::move(terms);
  round.announced = false;
  return absl::OkStatus();
}

WorkerMember::Round& WorkerMember::RoundAt(uint64_t number) {
  while (rounds_finished_ + rounds_.size() <= number) {
    rounds_.emplace_back(rounds_finished_ + rounds_.size(), model_, *codec_, error_);
  }
  return rounds_[number - rounds_finished_];
}

uint64_t WorkerMember::CallsInOpenRound() const {
  return rounds_.empty() || rounds_.back().calls.ended() ? 0 : rounds_.back().calls.calls();
}

absl::Time WorkerMember::Advance(absl::Time now) {
  const Switchboard::Counters& counters = switchboard().counters();
  const uint64_t moved = counters.sent_bytes + counters.received_bytes;
  if (std::exchange(bytes_moved_, moved) != moved) moved_at_ = now;
  if (!step_began_at_) step_began_at_ = now;

  more_to_upload_ = false;
  const absl::StatusOr<absl::Time> gpu_wake = AdvanceRounds(now);
  if (!gpu_wake.ok()) FailHere(gpu_wake.status());
  if (trees_.complete() && !barriers_.empty() && barriers_sent_ <= barriers_passed_) {
    barriers_sent_ = barriers_passed_ + 1;
    SendToLead(FrameType::kBarrier, barriers_sent_);
  }

  // A barrier needs the lead tree alone, on which its end comes ahead of any worker's departure.
  const bool in_round = rounds_ended_ > rounds_finished_ || CallsInOpenRound() > 0;
  if (departure_ && (in_round || (lead_tree_gone_ && !barriers_.empty()))) {
    Fail(absl::AbortedError(
        absl::StrCat(departure_->message(), ", and worker ", rank_, " still needs it")));
  }
  if (leaving_ && !leave_sent_ && !failing() && rounds_ended_ == rounds_finished_ &&
      barriers_.empty()) {
    leave_sent_ = true;
    proto::ClientMessage message;
    message.mutable_leave()->set_rounds(rounds_finished_);
    Send(std::move(message));
  }
  if (failing()) return absl::InfiniteFuture();
  return more_to_upload_ ? now + absl::Nanoseconds(1) : gpu_wake.value_or(absl::InfiniteFuture());
}

absl::StatusOr<absl::Time> WorkerMember::AdvanceRounds(absl::Time now) {
  if (failing() || codec_ == nullptr) return absl::InfiniteFuture();
  BANYAN_ASSIGN_OR_RETURN(const absl::Time gate_wake, gate_.Advance(now));
  BANYAN_RETURN_IF_ERROR(codec_->gpus().Finish(now));
  while (!failing() && trees_.complete() && !rounds_.empty()) {
    BANYAN_ASSIGN_OR_RETURN(const bool finished, AdvanceRound(rounds_.front(), now));
    if (!finished) break;
    ReportDone(rounds_.front());
    step_began_at_ = now;
    rounds_.pop_front();
  }
  BANYAN_ASSIGN_OR_RETURN(const absl::Time gpu_wake, codec_->gpus().Start(now));
  return std::min(gate_wake, gpu_wake);
}

absl::StatusOr<bool> WorkerMember::AdvanceRound(Round& round, absl::Time now) {
  WorkerRound& calls = round.calls;
  if (calls.ended() && !round.ended_at) round.ended_at = now;
  if (round.start && !round.started_at) round.started_at = now;
  const bool granted = round.start && (round.terms.upward || !calls.uploads());
  if (!granted) AskToBegin(round, now);
  if (!round.start) return false;
  if (!std::exchange(round.announced, true)) SendToAllTrees(*round.start);
  if (!granted) return false;
  BANYAN_RETURN_IF_ERROR(CheckTerms(round));

  ChunkSchedule& schedule = *schedule_;
  if (!std::exchange(striped_, true)) schedule.Stripe(trees_.rates());
  // Once in a turn, though a turn may come round several times.
  if (calls.has_unsent() && std::exchange(uploaded_at_, now) == now) {
    more_to_upload_ = true;
  } else {
    const auto tree_of = [&](ChunkId id) {
      return trees_.Key(schedule[id].shard, schedule.TreeOf(id));
    };
    const auto send = [&](Frame frame) {
      const TreeKey tree = tree_of(frame.header.value);
      switchboard().Submit(tree, std::move(frame));
    };
    const auto direct = [&](ChunkId id, const Payload& memory) {
      return switchboard().SendsDirectly(tree_of(id), memory);
    };
    BANYAN_ASSIGN_OR_RETURN(
        more_to_upload_,
        calls.TakeUploads({rank_, send, direct},
                          codec_->enabled() ? kMostCompressedInTurn : UINT64_MAX, now));
  }
  if (calls.ended() && !calls.has_unsent() && !std::exchange(round.end_sent, true)) {
    Frame end{{.type = FrameType::kEnd, .round = calls.number()},
              IndexSet::Of(rank_),
              pool().Copy(calls.pulls().Encoded())};
    for (; end.header.lane < lanes_; ++end.header.lane) SendToAllTrees(end);
  }
  if (round.lanes_finished < trees_.keys().size() * lanes_ || codec_->gpus().downloading())
    return false;
  BANYAN_RETURN_IF_ERROR(calls.CheckAnswered());
  return true;
}

void WorkerMember::ReportDone(const Round& round) {
  RoundReport report{.record = codec_->record()};
  report.record.up_bytes = static_cast<float>(round.up_bytes);
  if (round.started_at && round.ended_at && *round.ended_at > *round.started_at) {
    report.record.caller_seconds =
        static_cast<float>(absl::ToDoubleSeconds(*round.ended_at - *round.started_at));
  }
  SendToLead(FrameType::kDone, ++rounds_finished_, pool().Copy(report.Encoded()));
}

absl::Status WorkerMember::CheckTerms(const Round& round) const {
  if (round.learning_rates && round.exact != round.terms.exact) {
    return absl::FailedPreconditionError(
        absl::StrCat("of it and rank ", round.terms.proposer, ", only one made this round exact"));
  }
  if (!round.learning_rates || *round.learning_rates == round.terms.learning_rates) {
    return absl::OkStatus();
  }
  const std::vector<double>& own = *round.learning_rates;
  const auto [mine, theirs] = std::ranges::mismatch(own, round.terms.learning_rates);
  if (own.size() != round.terms.learning_rates.size()) return ProtocolError("groups differ");
  return absl::FailedPreconditionError(absl::StrFormat(
      "its learning rate for group %d is %.17g, but rank %d's is %.17g in the same round",
      mine - own.begin(), *mine, round.terms.proposer, *theirs));
}

// Pulls alone need no grant until the round is ended: nothing can answer them before that.
void WorkerMember::AskToBegin(Round& round, absl::Time now) {
  const bool upward = round.calls.uploads();
  if (!round.learning_rates || (!upward && !round.calls.ended()) || round.asked_upward >= upward) {
    return;
  }
  round.asked_upward = upward;
  const RoundTerms terms{.upward = upward,
                         .averages = round.calls.averages(),
                         .learning_rates = *round.learning_rates,
                         .proposer = rank_,
                         .exact = round.exact,
                         .compute_seconds = static_cast<float>(
                             absl::ToDoubleSeconds(now - step_began_at_.value_or(now)))};
  SendToLead(FrameType::kBegin, round.calls.number(), pool().Copy(terms.Encode()));
}

void WorkerMember::SendToAllTrees(const Frame& frame) {
  for (const TreeKey& tree : trees_.keys()) switchboard().Submit(tree, frame);
}

void WorkerMember::SendToLead(FrameType type, uint64_t round, Payload payload) {
  switchboard().Submit(trees_.Key(0, 0), {{.type = type, .round = round}, {}, std::move(payload)});
}

void WorkerMember::FailHere(const absl::Status& cause) {
  Fail(WithContext(cause, absl::StrCat("worker ", rank_, " on ", node())));
}

}  // namespace banyan
