#include "worker/protocol/round_queue.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "net/control/registration.h"
#include "net/wire/round_report.h"
#include "worker/protocol/agreement.h"

namespace banyan::worker {
namespace {

// Compressing more than this in one turn would keep the first chunks from leaving meanwhile.
constexpr uint64_t kMaxCompressedInTurn = kMiB;

}  // namespace

RoundQueue::RoundQueue(const Setup& setup, const model::Model& model, std::vector<Call> places,
                       GpuTensors gpus, Completion declared)
    : setup_(setup),
      model_(model),
      places_(std::move(places)),
      declared_(std::move(declared)),
      codec_(std::make_unique<WorkerCodec>(setup.compression, model_, setup.engine.encoder(),
                                           setup.engine.pool(), std::move(gpus))) {}

void RoundQueue::Fail(const absl::Status& error) {
  *error_ = error;
  if (inserted_ && declared_) inserted_->calls.End(std::exchange(declared_, nullptr));
  inserted_.reset();
  rounds_.clear();
  rows_.Fail(error);
  state_.Fail(error);
  // Waits until the GPUs have stopped using the caller's tensors.
  codec_.reset();
  if (declared_) std::exchange(declared_, nullptr)(error);
}

void RoundQueue::Add(Call call) {
  Round& round = RoundAt(ended_);
  if (Uploads(call.kind)) FixSettings(round);
  round.calls.Add(std::move(call));
}

void RoundQueue::EndRound(Completion done) {
  Round& round = RoundAt(ended_++);
  FixSettings(round);
  round.calls.End(std::move(done));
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

void RoundQueue::StepAside() {
  aside_ = true;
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
  return rounds_.empty() || rounds_.back().calls.ended() ? 0 : rounds_.back().calls.calls();
}

void RoundQueue::Describe(proto::Position& position) const {
  position.set_declared(true);
  position.set_veteran(caught_up());
  position.set_rounds(finished_);
  position.set_owes_catch_up(catch_up_before_.has_value());
  if (rounds_.empty()) return;
  position.set_sole_senders(rounds_.front().calls.AwaitedRoots().Encoded());
  if (const std::optional<net::RoundTerms>& terms = rounds_.front().terms) {
    position.set_open(true);
    position.set_terms_round(finished_);
    position.set_terms(terms->Encode());
  }
}

void RoundQueue::Resume(const proto::Membership& membership) {
  ranks_ = net::RanksOf(membership);
  if (followers_)
    followers_->Add(net::IndexSet::Decode(membership.newcomers()).value_or(net::IndexSet()));
  // They change only between rounds.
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
  if (finished_ > membership.round()) {
    inserted_ =
        std::make_unique<Round>(Round::Kind::kReplay, net::WireRound(membership.round()), *this);
    return inserted_->calls.End(nullptr);
  }
  Round& round = RoundAt(finished_);
  round.passage = {};
  round.repair = net::IndexSet::Decode(membership.settled()).value_or(net::IndexSet());
}

// Requests that were on their way up the old lead tree are lost.
void RoundQueue::OnNewTrees() {
  striped_ = false;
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
    inserted_->calls.Add({kind, place.tensor, place.data, [](const absl::Status&) {}, place.gpu,
                          seed_rank_.value_or(0)});
  }
  inserted_->calls.End(nullptr);
}

memory::Payload RoundQueue::Place(const net::FrameHeader& header, WorkerCodec::Direct direct) {
  const Round* round = Current();
  return round == nullptr ? memory::Payload() : round->calls.Place(header, direct);
}

absl::Status RoundQueue::OnFrame(net::Frame frame) {
  if (frame.header.type == net::FrameType::kStart) return OnStart(std::move(frame));
  if (frame.header.type == net::FrameType::kData)
    return frame.header.op == net::ChunkOp::kLookup ? rows_.OnAnswer(frame)
                                                    : state_.OnAnswer(frame);
  Round* round = Current();
  if (round == nullptr || frame.header.round != round->calls.number())
    return net::ProtocolError("a result came outside its round");
  if (frame.header.type == net::FrameType::kFinish) {
    ++round->passage.lanes_finished;
    round->up_bytes += uint64_t{frame.header.value} * net::kFinishUnit;
    round->full_tables.Add(net::IndexSet::Decode(frame.payload.view()).value_or(net::IndexSet()));
    return absl::OkStatus();
  }
  if (round->kind == Round::Kind::kReplay) return absl::OkStatus();
  result_bytes_ += frame.payload.size();
  round->answered = true;
  if (schedule_ && frame.header.value < schedule_->size()) setup_.meter.OnReceived(Measure(frame));
  return round->calls.OnDown(std::move(frame));
}

RoundMeter::Chunk RoundQueue::Measure(const net::Frame& frame) const {
  const model::Chunk& chunk = (*schedule_)[frame.header.value];
  return {chunk.tensor, chunk.count * kernels::ElementSize(model_.tensors[chunk.tensor].type),
          frame.payload.size()};
}

absl::Status RoundQueue::OnStart(net::Frame frame) {
  PutInCatchUp();
  const uint64_t due = inserted_ ? inserted_->calls.number() : net::WireRound(finished_);
  if (frame.header.round < due) return absl::OkStatus();
  if (frame.header.round > due) return net::ProtocolError("a round started out of turn");
  BANYAN_ASSIGN_OR_RETURN(net::RoundTerms terms,
                          net::RoundTerms::DecodeStart(frame.payload.view()));
  Round& round = inserted_ ? *inserted_ : RoundAt(finished_);
  Passage& passage = round.passage;
  if (passage.stage != Passage::Stage::kAwaitingTerms && round.terms &&
      round.terms->revision >= terms.revision)
    return absl::OkStatus();
  if (!round.terms && round.kind != Round::Kind::kReplay) Begin(round, terms);
  if (std::optional<net::IndexSet> settled = std::exchange(round.repair, std::nullopt))
    round.calls.Repair(*std::move(settled));
  round.terms = std::move(terms);
  if (round.proposal == Round::Proposal::kAgreed) round.proposal = Round::Proposal::kFixed;
  if (passage.stage == Passage::Stage::kAwaitingTerms) passage.stage = Passage::Stage::kSending;
  passage.unannounced = std::move(frame);
  return absl::OkStatus();
}

void RoundQueue::Begin(Round& round, const net::RoundTerms& terms) {
  if (!schedule_ || schedule_->sizes() != terms.chunks) {
    schedule_ = std::make_unique<model::ChunkSchedule>(model_, blocks_, terms.chunks);
    striped_ = false;
  }
  if (net::IsCatchUp(round.calls.number())) codec_->StartAfresh();
  codec_->StartRound(terms.codecs.up, terms.exact);
  round.calls.Start(*schedule_);
  round.first_ranks = ranks_;
}

absl::StatusOr<absl::Time> RoundQueue::Advance(absl::Time now) {
  if (!step_began_at_) step_began_at_ = now;
  more_to_upload_ = false;
  BANYAN_RETURN_IF_ERROR(codec_->gpus().Finish(now));
  if (Round* round = Current(); round != nullptr && !setup_.trees.complete()) {
    round->calls.TakeEncoded([](const net::Frame& /*for a repair to send*/) {});
  }
  if (aside_) codec_->gpus().TakeUploaded([](const net::Frame& /*of a round that was dropped*/) {});
  if (!rounds_.empty())
    BANYAN_RETURN_IF_ERROR(rounds_.front().calls.DeliverEarly(setup_.engine.budget()));
  while (setup_.trees.complete()) {
    PutInCatchUp();
    Round* round = Current();
    if (round == nullptr) break;
    BANYAN_ASSIGN_OR_RETURN(const bool finished, AdvanceRound(*round, now));
    setup_.meter.Stamp(model_, now);
    if (!finished) break;
    BANYAN_RETURN_IF_ERROR(Conclude(*round, now));
    if (lost_root_) break;
    step_began_at_ = now;
  }
  if (caught_up()) rows_.Advance();
  // Under staleness, the caller may be ahead of the rounds that it has ended.
  if (caught_up() && (setup_.may_skip_workers || ended_ == finished_)) state_.Advance(blocks_);
  BANYAN_ASSIGN_OR_RETURN(const absl::Time wake, codec_->gpus().Start(now));
  return more_to_upload_ ? now + absl::Nanoseconds(1) : wake;
}

void RoundQueue::Mark(Round& round, absl::Time now) {
  RoundMeter::Marks& marks = round.marks;
  if (!marks.asked && round.proposal != Round::Proposal::kOpen) marks.asked = now;
  if (!marks.started && round.passage.stage != Passage::Stage::kAwaitingTerms) marks.started = now;
  if (!marks.ended && round.calls.ended()) marks.ended = now;
  if (!marks.answered && round.answered) marks.answered = now;
}

absl::StatusOr<bool> RoundQueue::AdvanceRound(Round& round, absl::Time now) {
  WorkerRound& calls = round.calls;
  Passage& passage = round.passage;
  Mark(round, now);
  if (passage.stage == Passage::Stage::kAwaitingTerms || !round.terms) {
    AskToBegin(round, now);
    return false;
  }
  // A round that was started for pulls alone needs a wider grant before anything goes up.
  const bool needs_widening = calls.uploads() && !round.terms->upward;
  if (needs_widening) AskToBegin(round, now);
  if (const std::optional<net::Frame> start = std::exchange(passage.unannounced, std::nullopt))
    SendToAllTrees(*start);
  if (needs_widening) return false;
  if (round.proposal == Round::Proposal::kFixed && !round.follows &&
      round.kind == Round::Kind::kCallers && !setup_.may_skip_workers) {
    round.proposal = Round::Proposal::kAgreed;
    round.own.participants = ParticipantsOfStep();
    BANYAN_RETURN_IF_ERROR(CheckAgreement(round.own, *round.terms));
  }
  if (calls.has_unsent()) BANYAN_RETURN_IF_ERROR(Upload(calls, now));
  const bool rows_sent = PushRows(round);

  const uint32_t lanes = setup_.trees.lanes();
  if (passage.stage == Passage::Stage::kSending && calls.ended() && !calls.has_unsent() &&
      rows_sent) {
    passage.stage = Passage::Stage::kEnded;
    net::Frame end{{.type = net::FrameType::kEnd, .round = calls.number()},
                   net::IndexSet::Of(setup_.rank),
                   setup_.engine.pool().Copy(calls.pulls().Encoded())};
    for (uint32_t lane = 0; lane < lanes; ++lane) {
      end.header.lane = static_cast<uint16_t>(lane);
      SendToAllTrees(end);
    }
  }
  return passage.lanes_finished == setup_.trees.keys().size() * lanes &&
         !codec_->gpus().downloading() && !calls.has_undelivered();
}

bool RoundQueue::PushRows(Round& round) {
  Passage& passage = round.passage;
  for (; passage.row_pushes_sent < round.calls.row_pushes().size(); ++passage.row_pushes_sent) {
    const Call& push = round.calls.row_pushes()[passage.row_pushes_sent];
    if (!passage.unsent_rows) passage.unsent_rows = rows_.Split(push.tensor, push.rows->keys);
    if (!rows_.Push(round.calls.number(), push.tensor, *push.rows, *passage.unsent_rows))
      return false;
    passage.unsent_rows.reset();
  }
  return true;
}

absl::Status RoundQueue::Upload(WorkerRound& calls, absl::Time now) {
  // Once in a turn, though a turn may come round several times.
  if (std::exchange(uploaded_at_, now) == now) {
    more_to_upload_ = true;
    return absl::OkStatus();
  }
  model::ChunkSchedule& schedule = *schedule_;
  if (!std::exchange(striped_, true)) schedule.Stripe(setup_.trees.rates());
  const auto tree_of = [&](model::ChunkId id) {
    return setup_.trees.Key(schedule[id].shard, schedule.TreeOf(id));
  };
  const auto send = [&](net::Frame frame) {
    const net::TreeKey tree = tree_of(frame.header.value);
    setup_.meter.OnSent(Measure(frame));
    setup_.engine.Submit(tree, std::move(frame));
  };
  const auto direct = [&](model::ChunkId id, const memory::Payload& memory) {
    return setup_.engine.SendsDirectly(tree_of(id), memory);
  };
  BANYAN_ASSIGN_OR_RETURN(
      more_to_upload_,
      calls.TakeUploads({setup_.rank, send, direct},
                        codec_->enabled() ? kMaxCompressedInTurn : UINT64_MAX, now));
  return absl::OkStatus();
}

absl::Status RoundQueue::Conclude(Round& round, absl::Time now) {
  if (absl::Status answered = round.calls.CheckAnswered(); !answered.ok()) {
    const net::IndexSet lost = round.calls.AwaitedRoots().Without(ranks_);
    if (lost.empty()) return answered;
    lost_root_ = lost.front();
    return absl::OkStatus();
  }
  net::RoundReport report{.record = codec_->record()};
  report.record.up_bytes = static_cast<float>(round.up_bytes);
  const RoundMeter::Marks& marks = round.marks;
  if (marks.started && marks.ended && *marks.ended > *marks.started) {
    report.record.caller_seconds =
        static_cast<float>(absl::ToDoubleSeconds(*marks.ended - *marks.started));
  }
  SendToLead(net::FrameType::kDone, round.calls.number() + 1, report.Encoded());
  if (round.kind == Round::Kind::kCallers) {
    NoteOutcome(round);
    setup_.meter.Finish(finished_++, step_began_at_.value_or(now), marks, now);
    rounds_.pop_front();
    return absl::OkStatus();
  }
  setup_.meter.Skip();
  if (round.kind == Round::Kind::kCatchUp) {
    catch_up_before_.reset();
    aside_ = false;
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
  if (setup_.may_skip_workers) heard_ = round.calls.Heard();
  for (const Call& push : round.calls.row_pushes()) {
    if (!round.full_tables.Contains(push.tensor)) continue;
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
  SendToLead(net::FrameType::kBegin, round.calls.number(), terms.Encode());
}

void RoundQueue::SendToAllTrees(const net::Frame& frame) {
  for (const net::TreeKey& tree : setup_.trees.keys()) setup_.engine.Submit(tree, frame);
}

void RoundQueue::SendToLead(net::FrameType type, uint64_t round, std::string_view payload) {
  setup_.engine.Submit(setup_.trees.Key(0, 0),
                       {{.type = type, .round = round}, {}, setup_.engine.pool().Copy(payload)});
}

}  // namespace banyan::worker
