#include "server/shard_session.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "net/control/registration.h"
#include "net/member/member.h"

namespace banyan::server {

ShardSession::ShardSession(const proto::Membership& membership, ReplicatedShard& replicated,
                           net::Engine& engine, SendControl send)
    : membership_(membership),
      ranks_(net::RanksOf(membership)),
      replicated_(replicated),
      engine_(engine),
      send_(std::move(send)),
      trees_{.transfer = {JobId{membership.job()}, net::Purpose::kRound},
             .root = replicated.replica().store().shard()},
      aggregator_(replicated.replica(), ranks_, options_.deterministic(), engine.pool(), *this) {}

// Without a regrouping, a plan changes only between rounds, so no chunk is under way on the old
// trees.
absl::Status ShardSession::OnPlan(const proto::Plan& plan) {
  trees_.epoch = plan.epoch();
  rates_.clear();
  for (const std::string& opening : plan.trees()) BANYAN_RETURN_IF_ERROR(engine_.OpenRoot(opening));
  aggregator_.SetTrees(rates_);
  replicated_.results().SetTrees(rates_.size(), plan.depth() * plan.window_bytes());
  if (trees_.root == 0 && !lead_) BANYAN_RETURN_IF_ERROR(BecomeLead());
  if (tuner_) tuner_->OnPlan(plan);
  return absl::OkStatus();
}

absl::Status ShardSession::BecomeLead() {
  tuner_.emplace(options_, replicated_.replica().model(), membership_.shares());
  RoundLead& lead = lead_.emplace(
      membership_, send_,
      [this](uint64_t round, net::RoundTerms terms) { StartRound(round, std::move(terms)); });
  if (membership_.terms().empty()) return absl::OkStatus();
  BANYAN_ASSIGN_OR_RETURN(net::RoundTerms terms, net::RoundTerms::DecodeStart(membership_.terms()));
  terms.upward = true;
  earlier_terms_ = terms;
  if (membership_.repair()) lead.OnBegin(net::WireRound(membership_.round()), std::move(terms));
  return absl::OkStatus();
}

void ShardSession::OnGrant(const proto::Grant& grant, absl::Time now) {
  if (lead_) lead_->OnGrant(grant, now);
}

absl::Status ShardSession::OnFrame(uint32_t tree, net::Frame frame) {
  switch (frame.header.type) {
    case net::FrameType::kRequest:
      return frame.header.op == net::ChunkOp::kLookup ? AnswerLookup(tree, std::move(frame))
                                                      : AnswerStateRequest(tree, std::move(frame));
    case net::FrameType::kUp:
      return aggregator_.OnUp(tree, std::move(frame));
    case net::FrameType::kEnd:
      return aggregator_.OnEnd(tree, frame);
    case net::FrameType::kStart:
      return Start(frame);
    default:
      return OnLeadFrame(frame);
  }
}

absl::Status ShardSession::AnswerLookup(uint32_t tree, net::Frame frame) {
  const std::vector<model::TableSpec>& tables = replicated_.replica().model().tables;
  const uint32_t table = frame.header.value;
  const size_t count = frame.payload.size() / sizeof(uint64_t);
  if (table >= tables.size() || count == 0 ||
      count * tables[table].row_bytes() > model::kMaxChunkBytes)
    return net::ProtocolError("a lookup does not match its table");
  const memory::Payload keys =
      std::exchange(frame.payload, engine_.pool().Take(count * tables[table].row_bytes()));
  replicated_.replica().store().table(table).Read(
      {reinterpret_cast<const uint64_t*>(keys.data()), count},
      reinterpret_cast<float*>(frame.payload.data()));
  engine_.budget().SpendOnRows(count, frame.payload.size());
  // The answer goes to the rank that the request names as its sender.
  frame.header.type = net::FrameType::kData;
  engine_.Submit(Key(tree), std::move(frame));
  return absl::OkStatus();
}

absl::Status ShardSession::AnswerStateRequest(uint32_t tree, net::Frame frame) {
  Replica& replica = replicated_.replica();
  const memory::Payload request = std::exchange(frame.payload, {});
  BANYAN_ASSIGN_OR_RETURN(StateAccess access, StateAccess::Parse(request, replica.store()));
  // A request's work is about that of a large chunk, whether it reads or writes.
  engine_.budget().Spend(kMiB);
  const bool writes = access.request().writes != 0;
  if (writes)
    BANYAN_RETURN_IF_ERROR(
        replicated_.Apply(net::UpdateOf(net::UpdateKind::kWrite, 0, 0, request)));
  frame.header.type = net::FrameType::kData;
  Answer answer{writes ? replicated_.updates() : 0, Key(tree), std::move(frame)};
  return replica.AfterGathering(
      [this, &replica, writes, access = std::move(access), answer = std::move(answer)]() mutable {
        if (!writes)
          answer.frame.payload = access.Read(replica.progress(), replica.rounds(), engine_.pool());
        answers_.push_back(std::move(answer));
        return absl::OkStatus();
      });
}

absl::Status ShardSession::OnLeadFrame(const net::Frame& frame) {
  if (!lead_ || !tuner_) return net::ProtocolError("a frame for the lead shard came to another");
  const net::FrameType type = frame.header.type;
  if (type == net::FrameType::kBegin) {
    BANYAN_ASSIGN_OR_RETURN(net::RoundTerms terms, net::RoundTerms::Decode(frame.payload.view()));
    lead_->OnBegin(frame.header.round, std::move(terms));
  } else if (type == net::FrameType::kDone) {
    lead_->OnDone(frame.header.round);
    BANYAN_ASSIGN_OR_RETURN(const net::RoundReport report,
                            net::RoundReport::Decode(frame.payload.view()));
    if (tuned_) tuner_->OnReport(report);
  } else if (const net::BarrierMark mark = net::BarrierMark::Of(frame.header);
             mark == net::BarrierMark::Last()) {
    engine_.Close(trees_.transfer, net::Closure::JobOver());
  } else if (type == net::FrameType::kBarrier) {
    engine_.Submit(Key(0), {mark.In(net::FrameType::kResume)});
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::Time> ShardSession::Advance(absl::Time now, bool alone) {
  absl::Time wake = absl::InfiniteFuture();
  if (lead_ && tuner_) {
    // With too few workers, only the round that was under way may end.
    const bool enough = ranks_.size() >= options_.least_workers();
    if (alone)
      lead_->GoAlone(enough ? UINT64_MAX
                            : net::WireRound(membership_.round()) + (membership_.repair() ? 1 : 0));
    tuner_->Advance(now);
    wake = lead_->Advance(now);
  }
  BANYAN_RETURN_IF_ERROR(error_);
  BANYAN_RETURN_IF_ERROR(aggregator_.Advance());
  SendResults();
  for (; !answers_.empty() && answers_.front().updates <= replicated_.followed();
       answers_.pop_front()) {
    if (IsCurrent(answers_.front().tree))
      engine_.Submit(answers_.front().tree, std::move(answers_.front().frame));
  }
  return wake;
}

// The workers carry the terms on into the other shards' trees.
void ShardSession::StartRound(uint64_t round, net::RoundTerms terms) {
  const bool resumed = round == net::WireRound(membership_.round());
  const bool repaired = resumed && membership_.repair();
  tuned_ = !net::IsCatchUp(round) && !repaired;
  if (tuner_ && !repaired) tuner_->Tune(terms);
  if (resumed && earlier_terms_) terms.chunks = earlier_terms_->chunks;
  error_.Update(Start(
      {{.type = net::FrameType::kStart, .round = round}, {}, engine_.pool().Copy(terms.Encode())}));
}

// In a repair, results may be waiting, and every tree needs the terms ahead of them.
absl::Status ShardSession::Start(const net::Frame& start) {
  BANYAN_RETURN_IF_ERROR(aggregator_.OnStart(start));
  for (uint32_t tree = 0; tree < rates_.size(); ++tree) engine_.Submit(Key(tree), start);
  return absl::OkStatus();
}

absl::Status ShardSession::Apply(net::Frame update) {
  const bool begins = net::UpdateKind{update.header.kind} == net::UpdateKind::kBegin;
  BANYAN_RETURN_IF_ERROR(replicated_.Apply(update));
  if (!begins) SendResults();
  return absl::OkStatus();
}

void ShardSession::Finish(uint32_t tree, net::Frame finish) {
  replicated_.results().Add({std::move(finish), tree, replicated_.updates()});
  SendResults();
}

void ShardSession::SendResults() {
  ResultLog& results = replicated_.results();
  while (aggregator_.started() && results.CanSend(replicated_.followed())) {
    auto [frame, tree, updates] = results.TakeNext();
    if (frame.carries_tensor()) {
      tree = replicated_.replica().schedule().TreeOf(frame.header.value);
      results.OnSent(tree, frame, engine_.SentDown(Key(tree), frame.header.lane));
    }
    engine_.Submit(Key(tree), std::move(frame));
  }
}

}  // namespace banyan::server
