#include "server/shard_session.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "net/control/registration.h"
#include "net/member/member.h"

namespace banyan::server {

ShardSession::ShardSession(const proto::Membership& membership, ReplicatedShard& replicated,
                           net::Engine& home, SendControl send)
    : membership_(membership),
      ranks_(net::RanksOf(membership)),
      replicated_(replicated),
      home_(home),
      send_(std::move(send)),
      trees_(JobId{membership.job()}, replicated.replica().store().shard(), options_.groups(),
             ranks_),
      rates_(replicated.replica().store().shards()) {
  for (size_t index = 0; index < std::min<size_t>(home.all().size(), stripes_.count); ++index)
    by_engine_.emplace_back(*this, home.all()[index]);
}

void ShardSession::Halt() {
  for (ShardStripes& each : by_engine_) each.Halt();
}

bool ShardSession::idle() const { return std::ranges::all_of(by_engine_, &ShardStripes::idle); }

void ShardSession::FollowFetches() {
  if (std::exchange(fetching_, replicated_.serving_fetches()) == replicated_.serving_fetches())
    return;
  for (ShardStripes& each : by_engine_)
    courier_.Tell(each.engine(), [&each, fetching = fetching_] { each.SetFetching(fetching); });
}

// Without a regrouping, a plan changes only between rounds, so the old trees have no chunks but
// those that were sent ahead, which workers send again.
absl::Status ShardSession::OnPlan(const proto::Plan& plan) {
  if (plan.trees().empty() || plan.trees().size() % (stripes_.count * trees_.groups()) != 0)
    return net::ProtocolError("a plan lacks trees for some of the job's stripes or groups");
  trees_.OnPlan(plan.epoch(), plan.trees().size());
  rates_[trees_.shard()].resize(trees_.in_group());
  dealt_for_.reset();
  started_.reset();
  done_ = net::Tally<uint64_t>(trees_.groups());
  barriers_ = net::Tally<net::BarrierMark>(trees_.groups());
  for (uint32_t group = 0; group < trees_.groups(); ++group) {
    if (!trees_.RanksOfGroup(group).empty()) continue;
    done_.Report(group, UINT64_MAX);
    barriers_.Report(group, net::BarrierMark::JobOver());
  }
  std::vector<std::vector<uint32_t>> trees(by_engine_.size());
  std::vector<const net::Engine*> owners;
  for (const std::string& opening : plan.trees()) {
    const uint32_t tree = owners.size();
    net::Engine& owner = EngineOf(tree).engine();
    owners.push_back(&owner);
    if (trees_.RanksOf(tree).empty()) continue;
    trees[owner.index()].push_back(tree);
    BANYAN_RETURN_IF_ERROR(owner.OpenRoot(opening));
  }
  lanes_ = 0;
  for (const std::vector<uint32_t>& own : trees)
    lanes_ += own.size() * replicated_.replica().model().lanes();
  for (ShardStripes& each : by_engine_) each.SetTrees(std::move(trees[each.engine().index()]));
  replicated_.results().SetTrees(owners, plan.depth() * plan.window_bytes());
  if (trees_.shard() == 0 && !lead_) BANYAN_RETURN_IF_ERROR(BecomeLead());
  if (tuner_) tuner_->OnPlan(plan);
  return absl::OkStatus();
}

absl::Status ShardSession::BecomeLead() {
  tuner_.emplace(options_, replicated_.replica().model(), membership_.shares(), stripes_);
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

absl::Status ShardSession::OnControlFrame(uint32_t tree, net::Frame frame) {
  if (frame.header.type != net::FrameType::kRequest)
    return OnLeadFrame(trees_.Key(tree).transfer.group, frame);
  return frame.header.op == net::ChunkOp::kLookup ? AnswerLookup(tree, std::move(frame))
                                                  : AnswerStateRequest(tree, std::move(frame));
}

absl::Status ShardSession::AnswerLookup(uint32_t tree, net::Frame frame) {
  const std::vector<model::TableSpec>& tables = replicated_.replica().model().tables;
  const uint32_t table = frame.header.value;
  const size_t count = frame.payload.size() / sizeof(uint64_t);
  if (table >= tables.size() || count == 0 ||
      count * tables[table].row_bytes() > model::kMaxChunkBytes)
    return net::ProtocolError("a lookup does not match its table");
  const memory::Payload keys =
      std::exchange(frame.payload, home_.pool().Take(count * tables[table].row_bytes()));
  replicated_.replica().store().table(table).Read(
      {reinterpret_cast<const uint64_t*>(keys.data()), count},
      reinterpret_cast<float*>(frame.payload.data()));
  home_.budget().SpendOnRows(count, frame.payload.size());
  // The answer goes to the rank that the request names as its sender.
  frame.header.type = net::FrameType::kData;
  home_.Submit(trees_.Key(tree), std::move(frame));
  return absl::OkStatus();
}

absl::Status ShardSession::AnswerStateRequest(uint32_t tree, net::Frame frame) {
  // The standby must get a write after the updates that other engines have applied before it.
  const net::Engines::Pause pause(home_.all());
  pause.Settle();
  Replica& replica = replicated_.replica();
  const memory::Payload request = std::exchange(frame.payload, {});
  BANYAN_ASSIGN_OR_RETURN(StateAccess access, StateAccess::Parse(request, replica.store()));
  // A request's work is about that of a large chunk, whether it reads or writes.
  home_.budget().Spend(kMiB);
  const bool writes = access.request().writes != 0;
  if (writes)
    BANYAN_RETURN_IF_ERROR(
        replicated_.Apply(net::UpdateOf(net::UpdateKind::kWrite, 0, 0, request)));
  frame.header.type = net::FrameType::kData;
  Answer answer{writes ? replicated_.updates() : 0, trees_.Key(tree), std::move(frame)};
  return replica.AfterGathering(
      [this, &replica, writes, access = std::move(access), answer = std::move(answer)]() mutable {
        if (!writes)
          answer.frame.payload = access.Read(replica.progress(), replica.rounds(), home_.pool());
        answers_.push_back(std::move(answer));
        return absl::OkStatus();
      });
}

absl::Status ShardSession::OnLeadFrame(uint32_t group, const net::Frame& frame) {
  if (!lead_ || !tuner_) return net::ProtocolError("a frame for the lead shard came to another");
  const net::FrameType type = frame.header.type;
  if (type == net::FrameType::kBegin) {
    BANYAN_ASSIGN_OR_RETURN(net::RoundTerms terms, net::RoundTerms::Decode(frame.payload.view()));
    lead_->OnBegin(frame.header.round, std::move(terms));
  } else if (type == net::FrameType::kDone) {
    BANYAN_ASSIGN_OR_RETURN(const net::RoundReport report,
                            net::RoundReport::Decode(frame.payload.view()));
    report_.Merge(report);
    const std::optional<uint64_t> round = done_.Report(group, frame.header.round);
    if (!round) return absl::OkStatus();
    lead_->OnDone(*round);
    if (tuned_) tuner_->OnReport(report_);
    report_ = {};
  } else if (type == net::FrameType::kBarrier) {
    const auto mark = barriers_.Report(group, net::BarrierMark::Of(frame.header));
    if (mark == net::BarrierMark::JobOver()) {
      CloseTrees(net::Closure::JobOver());
    } else if (mark) {
      for (uint32_t each = 0; each < trees_.groups(); ++each)
        home_.Submit(trees_.Key(trees_.Number(each, 0)), {mark->In(net::FrameType::kResume)});
    }
  }
  return absl::OkStatus();
}

void ShardSession::CloseTrees(const net::Closure& closure) {
  home_.all().ForEach([&](net::Engine& each) {
    for (uint32_t group = 0; group < trees_.groups(); ++group)
      each.Close(trees_.Key(trees_.Number(group, 0)).transfer, closure);
  });
}

absl::StatusOr<absl::Time> ShardSession::Advance(absl::Time now, bool alone) {
  absl::Time wake = absl::InfiniteFuture();
  if (lead_ && tuner_) {
    // With too few workers, only the round that was under way may end.
    const bool enough = ranks_.size() >= options_.workers_to_continue();
    if (alone)
      lead_->GoAlone(enough ? UINT64_MAX
                            : net::WireRound(membership_.round()) + (membership_.repair() ? 1 : 0));
    tuner_->Advance(now);
    wake = lead_->Advance(now);
  }
  BANYAN_RETURN_IF_ERROR(error_);
  FollowFetches();
  BANYAN_RETURN_IF_ERROR(by_engine_.front().Advance(now).status());
  SendResults();
  for (; !answers_.empty() && answers_.front().updates <= replicated_.followed();
       answers_.pop_front()) {
    if (IsCurrent(answers_.front().tree))
      home_.Submit(answers_.front().tree, std::move(answers_.front().frame));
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
  terms.repeats = Repeats(round, terms);
  started_ = {round, terms};
  error_.Update(Start(
      {{.type = net::FrameType::kStart, .round = round}, {}, home_.pool().Copy(terms.Encode())}));
}

// Nodes may first see different revisions of a round's terms, so all of them say the same.
bool ShardSession::Repeats(uint64_t round, const net::RoundTerms& terms) const {
  if (!started_) return false;
  const auto& [last_round, last] = *started_;
  if (last_round == round) return last.repeats;
  return last_round + 2 == round && terms.AsksTheSameAs(last) && terms.chunks == last.chunks;
}

absl::Status ShardSession::Start(const net::Frame& start) {
  if (start.header.round > round_) BANYAN_RETURN_IF_ERROR(Begin(start));
  for (ShardStripes& each : by_engine_) {
    courier_.Tell(each.engine(),
                  [&each, start = home_.LendTo(each.engine(), start),
                   participants = participants_] { each.Start(start, participants); });
  }
  return absl::OkStatus();
}

// All engines have finished the last round, so none of them uses the replica.
absl::Status ShardSession::Begin(const net::Frame& start) {
  BANYAN_RETURN_IF_ERROR(replicated_.Apply(
      net::UpdateOf(net::UpdateKind::kBegin, start.header.round, 0, start.payload)));
  BANYAN_ASSIGN_OR_RETURN(net::RoundTerms terms, net::RoundTerms::Decode(start.payload.view()));
  participants_ = std::move(terms.participants);
  round_ = start.header.round;
  model::ChunkSchedule& schedule = replicated_.replica().schedule();
  if (std::exchange(dealt_for_, schedule.sizes()) != schedule.sizes()) {
    schedule.DealToStripes(stripes_.count);
    schedule.DealToTrees(rates_);
  }
  open_lanes_ = lanes_;
  return absl::OkStatus();
}

absl::Status ShardSession::Apply(const net::Frame& update) {
  BANYAN_RETURN_IF_ERROR(replicated_.Apply(update));
  SendResults();
  return absl::OkStatus();
}

void ShardSession::Replicate(const net::Frame& update, std::optional<net::Frame> result) {
  replicated_.Replicate(update);
  if (result) replicated_.AddResult(*std::move(result));
}

absl::Status ShardSession::Finish(uint32_t tree, net::Frame finish) {
  if (--open_lanes_ == 0) {
    net::Frame complete = net::UpdateOf(net::UpdateKind::kComplete, 0);
    if (participants_.listed()) {
      std::string attendance;
      participants_.AppendTo(attendance);
      complete.payload = home_.pool().Copy(attendance.append(ranks_.Encoded()));
    }
    BANYAN_RETURN_IF_ERROR(Apply(complete));
  }
  // No worker may finish a round before its shards have. With groups, none has all the lanes.
  finishes_.push_back({std::move(finish), tree});
  if (grouped() && open_lanes_ > 0) return absl::OkStatus();
  for (ResultLog::Entry& entry : finishes_) {
    entry.updates = replicated_.updates();
    replicated_.results().Add(std::move(entry));
  }
  finishes_.clear();
  SendResults();
  return absl::OkStatus();
}

void ShardSession::SendResults() {
  ResultLog& results = replicated_.results();
  while (dealt_for_ && results.CanSend(replicated_.followed())) {
    auto [frame, tree, updates] = results.TakeNext();
    if (frame.carries_tensor())
      tree = trees_.TreeOf(replicated_.replica().schedule(), frame.header.value);
    ShardStripes& sender = EngineOf(tree);
    courier_.Tell(
        sender.engine(),
        [&sender, tree, lent = home_.LendTo(sender.engine(), std::move(frame))]() mutable {
          sender.Send(tree, std::move(lent));
        });
  }
}

}  // namespace banyan::server
