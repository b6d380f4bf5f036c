#include "worker/protocol/round_queue.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "net/control/registration.h"
#include "net/wire/round_report.h"
#include "worker/protocol/agreement.h"

namespace banyan::worker {

using Stage = WorkerStripes::Stage;

// Where steps are shorter than this, a round's kDone frame waits as long for the next round's
// frames. The lead shard's wake-up is much of such a round's time.
constexpr absl::Duration kQuickStep = absl::Milliseconds(1);

template <typename Task>
void RoundQueue::TellEngines(const Task& task) {
  for (WorkerStripes& each : ActiveEngines())
    courier_.Tell(each.engine(), [&each, task] { task(each); });
}

RoundQueue::Round::~Round() {
  queue.TellEngines([number = calls.number()](WorkerStripes& each) { each.Drop(number); });
}

void RoundQueue::Round::Add(Call call) {
  const std::optional<TensorCall> whole = calls.Add(std::move(call));
  if (!whole) return;
  for (WorkerStripes& each : queue.ActiveEngines()) {
    TensorCall own = *whole;
    if (!each.engine().is_home()) own.memory = queue.setup_.engine.Lend(std::move(own.memory));
    queue.courier_.Tell(each.engine(),
                        [&each, number = calls.number(), own = std::move(own)]() mutable {
                          each.RoundAt(number).Add(std::move(own));
                        });
  }
}

void RoundQueue::Round::End(Completion done) {
  calls.End(std::move(done));
  queue.TellEngines([number = calls.number()](WorkerStripes& each) { each.RoundAt(number).End(); });
}

RoundQueue::RoundQueue(const Setup& setup, const model::Model& model, std::vector<Call> places,
                       std::vector<GpuTensors> gpus, Completion declared)
    : setup_(setup), model_(model), places_(std::move(places)), declared_(std::move(declared)) {
  const net::Engines& engines = setup.engine.all();
  gpus.resize(engines.size());
  can_take_back_ = !setup.compression.enabled() && gpus.front().empty();
  const WorkerStripes::Setup shared{
      setup.rank, setup.groups.Of(setup.rank), model, setup.trees, setup.meter, courier_, *this};
  for (size_t index = 0; index < engines.size(); ++index) {
    by_engine_.emplace_back(shared, engines[index], setup.compression, std::move(gpus[index]),
                            index == 0 ? nullptr : &by_engine_.front());
  }
}

void RoundQueue::Fail(const absl::Status& error) {
  if (inserted_) inserted_->calls.Fail(error);
  for (Round& round : rounds_) round.calls.Fail(error);
  if (inserted_ && declared_) inserted_->calls.End(std::exchange(declared_, nullptr));
  inserted_.reset();
  rounds_.clear();
  rows_.Fail(error);
  state_.Fail(error);
  // Waits until the GPUs have stopped using the caller's tensors.
  by_engine_.clear();
  if (declared_) std::exchange(declared_, nullptr)(error);
}

void RoundQueue::Add(Call call) {
  Round& round = RoundAt(ended_);
  if (Uploads(call.kind)) FixSettings(round);
  round.Add(std::move(call));
}

void RoundQueue::EndRound(Completion done) {
  Round& round = RoundAt(ended_++);
  FixSettings(round);
  round.End(std::move(done));
}

void RoundQueue::FixSettings(Round& round) const {
  if (round.proposal != Round::Proposal::kOpen) return;
  round.proposal = Round::Proposal::kFixed;
  round.own.optimizers = optimizers_;
  round.own.samples = samples_;
}

net::RoundTerms RoundQueue::Proposal() const {
  return {.optimizers = optimizers_,
          .proposer = setup_.rank,
          .offer = true,
          .samples = samples_ > 0 ? samples_ : 1};
}

void RoundQueue::Detach() {
  detached_ = true;
  places_.clear();
  inserted_.reset();
  rounds_.clear();
  ended_ = finished_;
}

const net::RoundTerms* RoundQueue::begun_by_others() const {
  if (in_round() || rounds_.empty()) return nullptr;
  const std::optional<net::RoundTerms>& terms = rounds_.front().terms;
  return terms ? &*terms : nullptr;
}

RoundQueue::Round& RoundQueue::RoundAt(uint64_t number) {
  while (finished_ + rounds_.size() <= number)
    rounds_.emplace_back(Round::Kind::kCallers, net::WireRound(finished_ + rounds_.size()), *this);
  return rounds_[number - finished_];
}

RoundQueue::Round* RoundQueue::Current() {
  if (inserted_) return inserted_.get();
  return rounds_.empty() ? nullptr : &rounds_.front();
}

uint64_t RoundQueue::CallsInOpenRound() const {
  return rounds_.empty() || rounds_.back().calls.ended() ? 0 : rounds_.back().calls.count();
}

uint64_t RoundQueue::result_bytes() const {
  uint64_t bytes = 0;
  for (const WorkerStripes& each : by_engine_) bytes += each.result_bytes();
  return bytes;
}

void RoundQueue::Describe(proto::Position& position) {
  position.set_declared(true);
  position.set_veteran(caught_up());
  position.set_rounds(finished_);
  position.set_owes_catch_up(catch_up_before_.has_value());
  if (rounds_.empty()) return;
  net::IndexSet roots;
  for (WorkerStripes& each : ActiveEngines())
    roots.Add(each.RoundAt(rounds_.front().calls.number()).AwaitedRoots());
  position.set_sole_senders(roots.Encoded());
  if (const std::optional<net::RoundTerms>& terms = rounds_.front().terms) {
    position.set_open(true);
    position.set_terms_round(finished_);
    position.set_terms(terms->Encode());
  }
}

void RoundQueue::Resume(const proto::Membership& membership) {
  TakeBack();
  const bool may_have_counted = membership.repair() && membership.round() == finished_;
  if (!may_have_counted && !rounds_.empty() && !rounds_.front().terms)
    rounds_.front().first_ranks.clear();
  ranks_ = net::RanksOf(membership);
  if (followers_) followers_->Add(net::IndexSet::DecodeOrEmpty(membership.newcomers()));
  // The shares change only between rounds.
  if (!std::ranges::equal(shares_, membership.shares())) {
    shares_.assign(membership.shares().begin(), membership.shares().end());
    blocks_ = model::LayOutBlocks(model_, shares_);
    schedule_.reset();
  }
  if (!caught_up()) {
    finished_ = ended_ = membership.round();
    attendance_ = {ranks_};
  }
  catch_up_before_ =
      membership.has_catch_up_before() ? std::optional(membership.catch_up_before()) : std::nullopt;
  seed_rank_ = membership.has_seed_rank() ? std::optional(membership.seed_rank()) : std::nullopt;
  lost_root_.reset();
  inserted_.reset();
  if (!membership.repair()) return;
  TellEngines(std::mem_fn(&WorkerStripes::AwaitTerms));
  if (finished_ > membership.round()) {
    inserted_ =
        std::make_unique<Round>(Round::Kind::kReplay, net::WireRound(membership.round()), *this);
    return inserted_->End(nullptr);
  }
  Round& round = RoundAt(finished_);
  round.progress = {};
  round.outcome.answered = {};
  round.outcome.awaited_roots = {};
  round.outcome.listen_results = {};
  round.repair = net::IndexSet::DecodeOrEmpty(membership.settled());
}

// Requests that were on their way up the old lead tree are lost.
void RoundQueue::OnNewTrees() {
  TakeBack();
  dealt_ = false;
  rows_.OnNewTrees();
  state_.OnNewTrees();
  if (inserted_) inserted_->asked_upward.reset();
  if (!rounds_.empty()) rounds_.front().asked_upward.reset();
}

void RoundQueue::PutInCatchUp() {
  if (inserted_ || catch_up_before_ != finished_) return;
  inserted_ = std::make_unique<Round>(Round::Kind::kCatchUp, net::CatchUpBefore(finished_), *this);
  inserted_->own = {.optimizers = optimizers_, .exact = true};
  inserted_->proposal = Round::Proposal::kFixed;
  const CallKind kind = !seed_rank_                 ? CallKind::kPull
                        : seed_rank_ == setup_.rank ? CallKind::kBroadcastFromHere
                                                    : CallKind::kBroadcastToHere;
  for (const Call& place : caught_up() ? std::span<const Call>() : places_) {
    if (seed_rank_ && !model_.tensors[place.tensor].has_initial_value) continue;
    inserted_->Add({kind, place.tensor, place.data, [](const absl::Status&) {}, place.gpu,
                    seed_rank_.value_or(0)});
  }
  inserted_->End(nullptr);
}

absl::Status RoundQueue::OnAnswer(const net::Frame& frame) {
  if (frame.header.type == net::FrameType::kResume) {
    if (setup_.barriers.OnResume(net::BarrierMark::Of(frame.header))) step_began_at_.reset();
    return absl::OkStatus();
  }
  return frame.header.op == net::ChunkOp::kLookup ? rows_.OnAnswer(frame) : state_.OnAnswer(frame);
}

absl::Status RoundQueue::OnTerms(net::Frame frame) {
  PutInCatchUp();
  const uint64_t due = inserted_ ? inserted_->calls.number() : net::WireRound(finished_);
  if (frame.header.round < due) return absl::OkStatus();
  if (frame.header.round > due) return net::ProtocolError("a round started out of turn");
  BANYAN_ASSIGN_OR_RETURN(net::RoundTerms terms,
                          net::RoundTerms::DecodeStart(frame.payload.view()));
  Round& round = inserted_ ? *inserted_ : RoundAt(finished_);
  TreeProgress& progress = round.progress;
  if (progress.has_terms() && round.terms && round.terms->revision >= terms.revision)
    return absl::OkStatus();
  if (!terms.repeats) TakeBack();
  if (!round.terms && round.kind != Round::Kind::kReplay) Begin(round, terms);
  if (std::optional<net::IndexSet> settled = std::exchange(round.repair, std::nullopt)) {
    const bool as_they_were = by_engine_.front().codec().ResumeRound();
    TellEngines([due, settled = *std::move(settled), as_they_were](WorkerStripes& each) {
      each.RoundAt(due).Repair(settled, as_they_were);
    });
  }
  round.terms = std::move(terms);
  if (round.proposal == Round::Proposal::kAgreed) round.proposal = Round::Proposal::kFixed;
  progress.unannounced = std::move(frame);
  if (progress.has_terms()) return absl::OkStatus();
  progress.stage = std::max(progress.stage, Stage::kReceiving);
  // Engines that are sending already must have passed the terms on before they go by them.
  if (std::exchange(progress.ahead, false)) Announce(progress);
  const model::ChunkSchedule* const schedule =
      round.kind == Round::Kind::kReplay ? nullptr : schedule_.get();
  for (WorkerStripes& each : ActiveEngines()) {
    BANYAN_RETURN_IF_ERROR(
        courier_.To(each.engine(), [&each, due, schedule] { return each.Start(due, schedule); }));
  }
  return absl::OkStatus();
}

// Sending ahead saves the round trip to the lead shard, in a round that is like the last.
void RoundQueue::SendAhead(Round& round) {
  const RoundCalls& calls = round.calls;
  // A lookup, or a write of state, must not be overtaken by the round that follows it.
  if (has_requests()) return;
  if (last_terms_ && calls.uploads() && round.kind == Round::Kind::kCallers && !round.follows &&
      round.own.samples == 0 && round.own.AsksTheSameAs(*last_terms_)) {
    last_terms_.reset();
    round.progress.ahead = true;
    round.progress.stage = Stage::kSending;
    round.first_ranks = ranks_;
    if (!std::exchange(dealt_, true)) schedule_->DealToTrees(setup_.trees.rates());
    TellEngines([number = calls.number(), schedule = schedule_](WorkerStripes& each) {
      each.SendAhead(number, schedule);
    });
  }
  if (round.progress.ahead && calls.ended() && calls.row_pushes().empty())
    Allow(round.progress, Stage::kEnding);
}

// TakeBack drops the schedule, which other engines may be reading until they hear of this.
void RoundQueue::TakeBack() {
  last_terms_.reset();
  if (rounds_.empty() || !rounds_.front().progress.ahead) return;
  rounds_.front().progress = {};
  schedule_.reset();
  TellEngines(std::mem_fn(&WorkerStripes::TakeBack));
}

// No engine uses the codecs, and none uses the schedule unless it stays as it is.
void RoundQueue::Begin(Round& round, const net::RoundTerms& terms) {
  if (!schedule_ || schedule_->sizes() != terms.chunks) {
    schedule_ =
        std::make_shared<model::ChunkSchedule>(model_, blocks_, terms.chunks, setup_.groups.count);
    dealt_ = false;
  }
  schedule_->DealToStripes(setup_.trees.stripes().count);
  WorkerCodec& codec = by_engine_.front().codec();
  if (net::IsCatchUp(round.calls.number())) codec.StartAfresh();
  codec.StartRound(terms.codecs.up, terms.exact);
  last_terms_.reset();
  if (round.first_ranks.empty()) round.first_ranks = ranks_;
}

absl::StatusOr<absl::Time> RoundQueue::Advance(absl::Time now) {
  if (!step_began_at_) step_began_at_ = now;
  BANYAN_RETURN_IF_ERROR(by_engine_.front().Collect(now));
  while (setup_.trees.complete()) {
    PutInCatchUp();
    Round* round = Current();
    if (round == nullptr) break;
    BANYAN_ASSIGN_OR_RETURN(const bool finished, AdvanceRound(*round, now));
    setup_.meter.Stamp(model_, now);
    if (!finished) break;
    BANYAN_RETURN_IF_ERROR(FinishRound(*round, now));
    if (lost_root_) break;
    step_began_at_ = now;
  }
  const absl::Time done_due = lead_.Advance(now);
  if (caught_up()) rows_.Advance();
  // Under staleness, the caller may be ahead of the rounds that it has ended.
  if (caught_up() && (setup_.may_skip_workers || ended_ == finished_)) state_.Advance(blocks_);
  BANYAN_ASSIGN_OR_RETURN(const absl::Time wake, by_engine_.front().StartGpus(now));
  return std::min(wake, done_due);
}

void RoundQueue::Mark(Round& round, absl::Time now) {
  RoundMeter::Marks& marks = round.marks;
  if (!marks.asked && round.proposal != Round::Proposal::kOpen) marks.asked = now;
  if (!marks.started && round.progress.has_terms()) marks.started = now;
  if (!marks.ended && round.calls.ended()) marks.ended = now;
  if (!marks.answered && by_engine_.front().answered()) marks.answered = now;
}

absl::StatusOr<bool> RoundQueue::AdvanceRound(Round& round, absl::Time now) {
  const RoundCalls& calls = round.calls;
  TreeProgress& progress = round.progress;
  Mark(round, now);
  if (!progress.has_terms() || !round.terms) {
    AskToBegin(round, now);
    SendAhead(round);
    BANYAN_RETURN_IF_ERROR(by_engine_.front().Upload(now));
    by_engine_.front().EndLanes();
    return false;
  }
  // A round that was started for pulls alone needs a wider grant before anything goes up.
  const bool needs_widening = calls.uploads() && !round.terms->upward;
  if (needs_widening) AskToBegin(round, now);
  Announce(progress);
  if (needs_widening) return false;
  if (round.proposal == Round::Proposal::kFixed && !round.follows &&
      round.kind == Round::Kind::kCallers && !setup_.may_skip_workers) {
    round.proposal = Round::Proposal::kAgreed;
    round.own.participants = ParticipantsOfStep();
    BANYAN_RETURN_IF_ERROR(CheckAgreement(round.own, *round.terms));
  }
  if (calls.uploads()) {
    if (!std::exchange(dealt_, true)) schedule_->DealToTrees(setup_.trees.rates());
    Allow(progress, Stage::kSending);
  }
  BANYAN_RETURN_IF_ERROR(by_engine_.front().Upload(now));
  if (PushRows(round) && calls.ended()) Allow(progress, Stage::kEnding);
  by_engine_.front().EndLanes();
  return progress.engines_finished == ActiveEngines().size();
}

void RoundQueue::Announce(TreeProgress& progress) {
  const std::optional<net::Frame> start = std::exchange(progress.unannounced, std::nullopt);
  if (!start) return;
  for (WorkerStripes& each : ActiveEngines()) {
    courier_.Tell(each.engine(), [&each, own = setup_.engine.LendTo(each.engine(), *start)] {
      each.Announce(own);
    });
  }
}

void RoundQueue::Allow(TreeProgress& progress, Stage stage) {
  if (progress.stage >= stage) return;
  progress.stage = stage;
  TellEngines([stage](WorkerStripes& each) { each.Allow(stage); });
}

void RoundQueue::OnEngineFinished(const RoundOutcome& outcome) {
  Round& round = *Current();
  round.outcome.Add(outcome);
  ++round.progress.engines_finished;
}

bool RoundQueue::PushRows(Round& round) {
  TreeProgress& progress = round.progress;
  for (; progress.row_pushes_sent < round.calls.row_pushes().size(); ++progress.row_pushes_sent) {
    const Call& push = round.calls.row_pushes()[progress.row_pushes_sent];
    if (!progress.unsent_rows) progress.unsent_rows = rows_.Split(push.tensor, push.rows->keys);
    if (!rows_.Push(round.calls.number(), push.tensor, *push.rows, *progress.unsent_rows))
      return false;
    progress.unsent_rows.reset();
  }
  return true;
}

absl::Status RoundQueue::FinishRound(Round& round, absl::Time now) {
  const RoundOutcome& outcome = round.outcome;
  if (!outcome.answered.ok()) {
    const net::IndexSet lost = outcome.awaited_roots.Without(ranks_);
    if (lost.empty()) return outcome.answered;
    lost_root_ = lost.front();
    return absl::OkStatus();
  }
  net::RoundReport report{.record = outcome.record};
  report.record.up_bytes = static_cast<float>(outcome.up_bytes);
  const RoundMeter::Marks& marks = round.marks;
  if (marks.started && marks.ended && *marks.ended > *marks.started) {
    report.record.caller_seconds =
        static_cast<float>(absl::ToDoubleSeconds(*marks.ended - *marks.started));
  }
  if (round.kind == Round::Kind::kCallers) {
    NoteOutcome(round);
    if (can_take_back_ && !setup_.may_skip_workers && round.terms && round.terms->invites_ahead)
      last_terms_ = std::move(round.terms);
    const bool quick = last_terms_ && step_began_at_ > now - kQuickStep;
    lead_.Done(round.calls.number(), report, quick ? now + kQuickStep : now);
    setup_.meter.Finish(finished_++, step_began_at_.value_or(now), marks, now);
    rounds_.pop_front();
    return absl::OkStatus();
  }
  lead_.Done(round.calls.number(), report, now);
  setup_.meter.Skip();
  if (round.kind == Round::Kind::kCatchUp) {
    catch_up_before_.reset();
    detached_ = false;
    round.calls.End(std::exchange(declared_, nullptr));
  }
  inserted_.reset();
  return absl::OkStatus();
}

void RoundQueue::NoteOutcome(const Round& round) {
  attendance_ = {ranks_, round.first_ranks.Without(ranks_)};
  if (round.terms && round.terms->participants.listed()) {
    attendance_ = {round.terms->participants.Among(attendance_.throughout),
                   round.terms->participants.Among(attendance_.partly)};
  }
  if (!round.terms || !round.terms->intent.auxiliary) {
    followers_.reset();
  } else if (!followers_) {
    followers_.emplace();
  }
  listen_results_ = round.outcome.listen_results;
  for (const Call& push : round.calls.row_pushes()) {
    if (!round.outcome.full_tables.Contains(push.tensor)) continue;
    *refusal_ = TableFull(absl::StrCat(
        "table ", Quoted(model_.tables[push.tensor].name), " is full: in round ", finished_,
        " its rows were stepped, but some new keys got none; raise its limit or --shard-memory"));
  }
}

net::Participants RoundQueue::ParticipantsOfStep() const {
  net::Participants participants;
  if (!followers_ || followers_->empty() || setup_.may_skip_workers) return participants;
  const net::IndexSet counted = ranks_.Without(*followers_);
  for (const net::IndexSet::Run& run : counted.runs()) {
    for (Rank rank = run.begin; rank < run.end; ++rank) participants.Add(rank, 1);
  }
  return participants;
}

// Pulls alone need no grant until the round is ended: nothing can answer them before that.
void RoundQueue::AskToBegin(Round& round, absl::Time now) {
  const bool upward = round.calls.uploads();
  if (round.proposal == Round::Proposal::kOpen || (!upward && !round.calls.ended()) ||
      round.asked_upward >= upward)
    return;
  round.asked_upward = upward;
  net::RoundTerms terms = round.own;
  terms.upward = upward;
  terms.averages = round.calls.averages();
  terms.proposer = setup_.rank;
  terms.compute_seconds =
      static_cast<float>(absl::ToDoubleSeconds(now - step_began_at_.value_or(now)));
  // Weights are known only once every worker has asked.
  terms.offer = terms.samples > 0 && !setup_.may_skip_workers;
  if (round.kind == Round::Kind::kCallers) terms.participants = ParticipantsOfStep();
  if (round.follows) {
    // Such an offer has no weight, and gives the round its terms only where no other rank is left.
    terms.offer = true;
    terms.samples = 0;
    terms.lag = UINT32_MAX;
  }
  lead_.Begin(round.calls.number(), terms);
}

}  // namespace banyan::worker
