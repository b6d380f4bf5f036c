#include "worker/protocol/worker_member.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "model/model_proto.h"
#include "net/control/messages.h"
#include "net/control/registration.h"

namespace banyan::worker {

WorkerMember::WorkerMember(net::MemberContext context, proto::Registration registration,
                           Completion joined)
    : net::Member(std::move(context)),
      net::TransferClient(engine(), net::Purpose::kRound),
      rank_(registration.rank()),
      timeout_(absl::Milliseconds(registration.timeout_ms())),
      options_(net::JobOptions::Of(registration.options())),
      joined_(std::move(joined)) {
  registration.set_role(proto::ROLE_WORKER);
  Register(std::move(registration));
}

void WorkerMember::Declare(Declaration declaration, Completion done) {
  if (outcome()) return done(error_);
  if (job_) return done(Invalid("Declare may be called again only after the job has been rewound"));
  error_ = absl::OkStatus();
  const net::Engines::Pause pause(engines());
  job_ = std::make_unique<DeclaredJob>(
      RoundQueue::Setup{rank_, options_.codecs(), engine(), trees_, meter_, barriers_,
                        options_.may_skip_workers(), options_.groups()},
      options_, std::move(declaration), std::move(done));
  SendDeclaration();
}

void WorkerMember::SendDeclaration() const {
  proto::ClientMessage message;
  model::ToProto(queue().model(), *message.mutable_declaration());
  Send(std::move(message));
}

void WorkerMember::Add(Call call) { job_ ? job_->Add(std::move(call)) : call.done(error_); }

void WorkerMember::LookUp(Lookup lookup) {
  job_ ? queue().Add(std::move(lookup)) : lookup.done(error_);
}

void WorkerMember::SetSamples(float samples) {
  if (job_) queue().SetSamples(samples);
}

uint64_t WorkerMember::next_round() const {
  if (!job_) return 0;
  return job_->quorum_policy() ? job_->policy().version() : queue().rounds_ended();
}

void WorkerMember::Access(StateCall call) {
  job_ ? queue().Add(std::move(call)) : call.done(error_);
}

void WorkerMember::SetOptimizer(uint32_t group, const kernels::OptimizerSettings& settings) {
  if (job_) queue().SetOptimizer(group, settings);
}

void WorkerMember::SetIntent(net::RoundIntent intent) {
  if (job_) job_->policy().SetIntent(std::move(intent));
}

void WorkerMember::Follow() {
  if (job_) queue().Follow();
  MakeRoundExact();
}

void WorkerMember::MakeRoundExact() {
  if (job_) job_->policy().MakeRoundExact();
}

void WorkerMember::EndRound(Completion done) {
  job_ ? job_->EndRound(std::move(done)) : done(error_);
}

void WorkerMember::Barrier(Completion done) {
  if (job_ && job_->quorum_policy()) return job_->quorum_policy()->Barrier(std::move(done));
  job_ ? barriers_.Enter(queue().rounds_ended(), std::move(done)) : done(error_);
}

void WorkerMember::Checkpoint(Completion done) {
  if (!job_) return done(error_);
  if (!rejoin_state_.membership().checkpoints())
    return done(Invalid("the job's servers were started without --checkpoint-dir"));
  later_saves_.push_back(std::move(done));
  AskForSaves();
}

void WorkerMember::AskForSaves() {
  if (later_saves_.empty() || (job_->quorum_policy() && job_->quorum_policy()->waiting())) return;
  for (Completion& done : std::exchange(later_saves_, {}))
    saves_.emplace_back(next_round(), std::move(done));
  SendSave(next_round());
}

void WorkerMember::SendSave(uint64_t rounds) const {
  proto::ClientMessage message;
  message.mutable_save()->set_rounds(rounds);
  Send(std::move(message));
}

void WorkerMember::Stop() {
  if (leaving_ == Leaving::kNo) leaving_ = Leaving::kWanted;
  if (outcome() || (error_.ok() && (!job_ || job_->policy().calls_in_round() == 0))) return;
  DropOut(job_ ? absl::AbortedError(Label() + " left in the middle of a round") : error_);
}

void WorkerMember::Abort() {
  if (outcome()) return;
  // No peer, however stuck, may keep the worker from ending.
  DropOut(absl::AbortedError(Label() + " was interrupted"));
  AbandonTrees();
}

void WorkerMember::AbandonTrees() {
  engines().ForEach([&](net::Engine& each) { each.Abandon(rounds_transfer()); });
}

void WorkerMember::DropOut(const absl::Status& cause) {
  Finish(cause, net::Closure::Broken(Label() + " has dropped out"));
}

proto::ClientMessage WorkerMember::StallMessage() const {
  proto::ClientMessage message;
  proto::Stall& stall = *message.mutable_stall();
  if (joined_) {
    stall.set_wait(proto::Stall::WAIT_JOIN);
  } else if (!job_ || !queue().declared()) {
    stall.set_wait(proto::Stall::WAIT_DECLARE);
  } else if (barriers_.waiting()) {
    stall.set_wait(proto::Stall::WAIT_BARRIER);
    stall.set_after_rounds(barriers_.oldest().rounds);
    stall.set_number(barriers_.oldest().count);
  } else {
    const uint64_t finished = queue().rounds_finished();
    stall.set_wait(proto::Stall::WAIT_ROUND);
    stall.set_number(!has_work() && finished > 0 ? finished - 1 : finished);
  }
  if (!trees_.complete())
    stall.set_detail("no stream has come from " + trees_.missing_shards().Describe("shard"));
  return message;
}

void WorkerMember::NoticeWait(absl::Duration idle) {
  if (!notices_.Take(idle)) return;
  const absl::Duration rounded = absl::Trunc(idle, absl::Seconds(1));
  if (scheduler_error() || AwaitsOnlyCheckpoint()) {
    return Notify(absl::StrCat("has waited ", absl::FormatDuration(rounded),
                               scheduler_error() ? ", and has " : " for a checkpoint to be written",
                               scheduler_error().value_or(absl::OkStatus()).message()));
  }
  proto::ClientMessage message = StallMessage();
  message.mutable_stall()->set_goes_on_after_ms(absl::ToInt64Milliseconds(rounded));
  Send(std::move(message));
}

void WorkerMember::CheckStall(absl::Time real, absl::Duration waited) {
  const absl::Time now = clock().Read(real);
  NoteProgress(now);
  if (failing()) return;
  if (const absl::Duration idle = std::min(waited, now - moved_at_); idle < timeout_)
    return NoticeWait(idle);
  if (AwaitsOnlyCheckpoint()) {
    const absl::Status late = absl::DeadlineExceededError("no checkpoint was written within " +
                                                          absl::FormatDuration(timeout_));
    for (auto& [rounds, done] : std::exchange(saves_, {})) done(late);
    moved_at_ = now;
    return;
  }
  Send(StallMessage());
  AwaitVerdict(absl::DeadlineExceededError(
      absl::StrCat("nothing moved for ", absl::FormatDuration(timeout_), ", and ",
                   scheduler_error() ? "it has " : "the scheduler does not answer",
                   scheduler_error().value_or(absl::OkStatus()).message())));
}

void WorkerMember::OnMessage(const proto::SchedulerMessage& message, absl::Time /*now*/) {
  if (message.has_assembled() && joined_) std::exchange(joined_, nullptr)(absl::OkStatus());
  if (message.has_start()) OnMembership(message.start().membership());
  if (message.has_rewind()) OnRewind(message.rewind());
  if (message.has_detached()) message.detached() ? OnDetached() : Reattach();
  if (message.has_saved()) OnSaved(message.saved());
  if (message.has_halt()) {
    DropTrees();
    rejoin_state_.set_epoch(message.halt().epoch());
    phase_ = Halting();
  }
  if (message.has_ended()) {
    absl::Status error = net::FromProto(message.ended().error());
    if (leaving_ != Leaving::kAsked)
      error.Update(absl::AbortedError("the job has finished without this worker"));
    Finish(error, error.ok() ? Departure() : net::Dismissal(error));
  }
}

net::Closure WorkerMember::Departure() const {
  return net::Closure::Departed(Label() + " has left the job");
}

void WorkerMember::DropTrees() {
  EndAlone();
  if (std::holds_alternative<Running>(phase_)) phase_ = Halted();
  AbandonTrees();
  trees_.Clear();
}

void WorkerMember::DropCalls(const absl::Status& error) {
  error_ = error;
  barriers_.Fail(error);
  for (auto& [rounds, done] : std::exchange(saves_, {})) done(error);
  for (Completion& done : std::exchange(later_saves_, {})) done(error);
  detachment_.reset();
  if (const std::unique_ptr<DeclaredJob> job = std::move(job_)) job->Fail(error);
}

void WorkerMember::OnMembership(const proto::Membership& membership) {
  if (!job_ || !std::holds_alternative<Halted>(phase_))
    return FailHere(net::ProtocolError("the scheduler started the job out of turn"));
  *rejoin_state_.mutable_membership() = membership;
  phase_ = Running();
  trees_ = WorkerTrees(std::max(membership.shards_size(), 1), net::StripesOf(membership));
  if (!queue().caught_up())
    barriers_.ExcuseUntilAfter(membership.has_veterans() ? std::optional(membership.round())
                                                         : std::nullopt);
  queue().Resume(membership);
  proto::ClientMessage message;
  message.set_ready(membership.epoch());
  Send(std::move(message));
}

void WorkerMember::OnRewind(std::string_view why) {
  DropTrees();
  rejoin_state_.Clear();
  if (!job_) return;
  if (!queue().declared()) return SendDeclaration();
  // A worker that is leaving has all that it wanted.
  if (leaving_ != Leaving::kNo && !has_work() && !barriers_.waiting() && saves_.empty())
    return Finish(absl::OkStatus());
  DropCalls(
      Rewound(absl::StrCat(why, "; declare again and go on from round(), or restart the program")));
  if (leaving_ != Leaving::kNo) Stop();
}

void WorkerMember::OnDetached() {
  DropTrees();
  phase_ = Halted();
  if (!job_) return;
  if (!queue().declared() || !job_->quorum_policy())
    return OnRewind("the job has gone on without it");
  if (const absl::Status status = job_->quorum_policy()->Detach(); !status.ok())
    return OnRewind(status.message());
  detachment_ = std::make_unique<Detachment>(
      Detachment::Setup{{JobId{job()}, net::Purpose::kFetch, rank_},
                        *job_->quorum_policy(),
                        job_->copies(),
                        engine(),
                        options_.compression() != "none" && options_.compression() != "lossless",
                        [this](proto::ClientMessage message) { Send(std::move(message)); }});
}

void WorkerMember::Reattach() {
  if (!detachment_) return;
  detachment_.reset();
  SendDeclaration();
}

void WorkerMember::OnSaved(const proto::Saved& saved) {
  // A caller that has gone on itself lets that round end, and the next state will do.
  const uint64_t next = saved.save().rounds() + 1;
  if (saved.step() == proto::Saved::STEP_MOVED_ON && job_ &&
      (job_->quorum_policy() ||
       queue().rounds_ended() + (queue().CallsInOpenRound() > 0 ? 1 : 0) >= next)) {
    for (auto& [rounds, done] : saves_) rounds = std::max(rounds, next);
    return SendSave(next);
  }
  for (; !saves_.empty() && saves_.front().first <= saved.save().rounds(); saves_.pop_front()) {
    saves_.front().second(net::FromProto(saved.error()));
  }
}

void WorkerMember::OnFinished() {
  absl::Status error = outcome().value_or(absl::OkStatus());
  if (error.ok()) error = absl::FailedPreconditionError("the worker has left its job");
  // Declaring again would not help.
  if (IsRewound(error)) error = absl::AbortedError(error.message());
  if (joined_) std::exchange(joined_, nullptr)(error);
  DropCalls(error);
  gate_.OpenForGood();
}

void WorkerMember::AddRejoinState(proto::Registration& registration) const {
  if (!rejoin_state_.has_membership() || !job_ || detached()) return;
  *registration.mutable_rejoin_state() = rejoin_state_;
  registration.mutable_rejoin_state()->set_rounds(queue().rounds_finished());
  model::ToProto(queue().model(), *registration.mutable_rejoin_state()->mutable_model());
}

void WorkerMember::AskAgain() {
  detachment_.reset();
  if (job_ && (!rejoin_state_.has_membership() || detached())) SendDeclaration();
  for (const auto& [rounds, done] : saves_) SendSave(rounds);
  // The worker asks again at once, since the next message may say that the job is over.
  if (leaving_ != Leaving::kAsked) return;
  leaving_ = Leaving::kWanted;
  AdvanceLeaving();
}

void WorkerMember::AddToReport(proto::Report& report) const {
  report.set_barriers_after(barriers_.reached().rounds);
  report.set_barriers_entered(barriers_.reached().count);
  report.set_waits_for_stream(gate_.waits_for_gpu());
  *report.mutable_work() = meter_.work();
  if (!job_) return;
  report.set_rounds_ended(queue().rounds_ended());
  report.set_calls_in_round(queue().CallsInOpenRound());
  report.set_result_bytes(queue().result_bytes());
  job_->policy().Describe(report);
}

std::optional<net::Closure> WorkerMember::OnTreeOpened(const net::TreePart& part) {
  // A worker that was dismissed has not left, and the job must not take its rounds for done.
  if (outcome()) return outcome()->ok() ? Departure() : net::Dismissal(*outcome());
  if (!std::holds_alternative<Running>(phase_) || part.key.transfer != rounds_transfer() ||
      part.key.epoch < rejoin_state_.epoch()) {
    return net::Closure::Broken("the plan is an old one, or another job's");
  }
  if (part.rank != rank_ || part.key.root >= trees_.rates().size() ||
      part.lanes != queue().model().lanes()) {
    return net::Closure::For(net::ProtocolError("the plan is for another worker"));
  }
  if (trees_.Add(part)) {
    rejoin_state_.set_epoch(part.key.epoch);
    queue().OnNewTrees();
    barriers_.OnNewTrees();
  }
  return std::nullopt;
}

void WorkerMember::OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) {
  Running* const running = std::get_if<Running>(&phase_);
  if (outcome() || running == nullptr || !trees_.Has(tree)) return;
  switch (closure.reason) {
    case net::Closure::Reason::kDone:
      return;
    case net::Closure::Reason::kBroken:
      return ReportBroken(tree, closure.message);
    case net::Closure::Reason::kDeparted:
      running->departure = closure.message;
      running->lead_tree_gone |= tree.leads();
      return;
    case net::Closure::Reason::kJobOver:
      if (leaving_ == Leaving::kAsked) return Finish(absl::OkStatus(), closure);
      [[fallthrough]];
    case net::Closure::Reason::kTimedOut:
    case net::Closure::Reason::kFailed:
      return Fail(closure.error());
  }
}

absl::Time WorkerMember::Advance(absl::Time now) {
  if (failing()) return absl::InfiniteFuture();
  meter_.SetTimeLost(clock().lost());
  const absl::StatusOr<absl::Time> wake = AdvanceCalls(now);
  if (!wake.ok()) FailHere(wake.status());
  if (failing()) return absl::InfiniteFuture();

  NoteProgress(now);
  const absl::Time answer_at = AnswerHalt(now);
  AskForTrees();
  AdvanceLeaving();
  if (trees_.complete()) {
    if (const std::optional<net::BarrierMark> mark =
            barriers_.TakeNews(leaving_ == Leaving::kAsked && alone())) {
      engine().Submit(trees_.Key(0, 0), {mark->In(net::FrameType::kBarrier)});
    }
  }
  return std::min(answer_at, wake.value_or(absl::InfiniteFuture()));
}

void WorkerMember::NoteProgress(absl::Time now) {
  const uint64_t progress =
      engines().moved_tensor_bytes() + barriers_.passed() + (job_ ? queue().rounds_finished() : 0);
  if (std::exchange(progress_, progress) != progress) moved_at_ = now;
}

absl::StatusOr<absl::Time> WorkerMember::AdvanceCalls(absl::Time now) {
  if (job_) job_->copies().queue()->Advance();
  BANYAN_ASSIGN_OR_RETURN(const absl::Time gate_wake, gate_.Advance(now));
  if (!job_ || failing()) return gate_wake;
  BANYAN_ASSIGN_OR_RETURN(absl::Time wake, job_->policy().Advance(now));
  BANYAN_RETURN_IF_ERROR(job_->copies().queue()->error());
  AskForSaves();
  if (detachment_) {
    wake = std::min(wake, detachment_->Advance(now));
    if (detachment_->needs_trees() || queue().has_requests()) Reattach();
  }
  return std::min(gate_wake, wake);
}

absl::Time WorkerMember::AnswerHalt(absl::Time now) {
  if (!std::holds_alternative<Halting>(phase_)) return absl::InfiniteFuture();
  const net::Engines::Pause pause(engines());
  if (job_ && !queue().gpus_idle()) return now + absl::Milliseconds(1);
  phase_ = Halted();
  proto::ClientMessage message;
  message.mutable_position()->set_epoch(rejoin_state_.epoch());
  message.mutable_position()->set_loaded_in(rejoin_state_.membership().loaded_in());
  if (job_) queue().Describe(*message.mutable_position());
  Send(std::move(message));
  return absl::InfiniteFuture();
}

// A barrier needs the lead tree alone, on which its end comes ahead of any worker's departure.
void WorkerMember::AskForTrees() {
  Running* const running = std::get_if<Running>(&phase_);
  if (!job_ || running == nullptr || running->asked_for_trees) return;
  const net::TreeKey key{rounds_transfer(), trees_.epoch()};
  const bool deserted =
      job_->policy().in_round() || (running->lead_tree_gone && barriers_.waiting());
  if (const std::optional<Rank> root = queue().lost_root()) {
    ReportBroken(key, absl::StrCat("rank ", *root, " is not there to broadcast"));
  } else if (running->departure && (deserted || queue().has_requests() || !queue().caught_up())) {
    ReportBroken(key, *running->departure, deserted);
  } else {
    return;
  }
  running->asked_for_trees = true;
}

void WorkerMember::AdvanceLeaving() {
  if (leaving_ == Leaving::kNo || has_work() || barriers_.waiting() || !saves_.empty()) return;
  if (std::exchange(leaving_, Leaving::kAsked) != Leaving::kAsked) {
    proto::ClientMessage message;
    message.mutable_leave()->set_rounds(job_ && queue().caught_up() ? queue().rounds_finished()
                                                                    : 0);
    Send(std::move(message));
  }
  // The scheduler lets a worker go only when all workers have its last round.
  const Running* const running = std::get_if<Running>(&phase_);
  if (scheduler_error() &&
      ((running != nullptr && running->departure) || !rejoin_state_.has_membership()))
    Finish(absl::OkStatus(), Departure());
}

}  // namespace banyan::worker
