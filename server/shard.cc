#include "server/shard.h"

#include <utility>

#include "base/status.h"
#include "model/model_proto.h"
#include "net/control/messages.h"
#include "net/control/registration.h"

namespace banyan {

Shard::Shard(MemberContext context, const std::string& job, std::unique_ptr<gpu::Lane> gpu)
    : Member(std::move(context)), gpu_(std::move(gpu)) {
  proto::Registration registration;
  registration.set_role(proto::ROLE_SHARD);
  registration.set_job(job);
  Register(std::move(registration));
}

void Shard::Stop() {
  if (!aggregator_) return Finish(absl::OkStatus());
  Fail(absl::AbortedError(absl::StrCat("shard ", trees_.shard, " on ", node(), " was stopped")));
}

void Shard::OnMessage(const proto::SchedulerMessage& message, absl::Time now) {
  absl::Status status;
  if (message.has_start()) {
    status = OnStart(message.start());
  } else if (message.has_plan()) {
    status = OnPlan(message.plan());
  } else if (message.has_grant() && lead_) {
    lead_->OnGrant(message.grant(), now);
  } else if (message.has_ended()) {
    Finish(FromProto(message.ended().error()));
  }
  if (!status.ok()) Fail(status);
}

absl::Status Shard::OnStart(const proto::Start& start) {
  if (aggregator_ || start.shard() >= static_cast<uint32_t>(start.shares_size())) {
    return ProtocolError("the scheduler started the job wrongly");
  }
  BANYAN_ASSIGN_OR_RETURN(Model model, FromProto(start.model()));
  trees_ = {.job = JobId{start.job()}, .shard = start.shard()};
  if (start.shard() == 0) {
    tuner_ = std::make_unique<RoundTuner>(start.options(), model, start.shares());
    lead_.emplace(
        [this](proto::ClientMessage message) { Send(std::move(message)); },
        [this](uint64_t round, RoundTerms terms) { StartRound(round, std::move(terms)); });
  }
  aggregator_ = std::make_unique<Aggregator>(
      Aggregator::Job{.model = std::move(model),
                      .shares = {start.shares().begin(), start.shares().end()},
                      .shard = start.shard(),
                      .workers = start.options().workers(),
                      .deterministic = start.options().deterministic(),
                      .compression = CompressionOf(start.options()),
                      .gpu = std::move(gpu_)},
      pool(), switchboard().encoder(),
      [this](uint32_t tree, Frame frame) { SendDown(tree, std::move(frame)); });
  return absl::OkStatus();
}

// The scheduler changes a plan only between rounds, so no chunk is under way on the old trees.
absl::Status Shard::OnPlan(const proto::Plan& plan) {
  if (!aggregator_) return ProtocolError("the scheduler sent a plan before the job started");
  trees_.epoch = plan.epoch();
  rates_.clear();
  for (const std::string& opening : plan.trees()) {
    BANYAN_RETURN_IF_ERROR(switchboard().OpenRoot(opening));
  }
  aggregator_->SetTrees(rates_);
  if (!lead_) return absl::OkStatus();
  tuner_->OnPlan(plan);
  // The last one may have been lost with the old trees.
  if (barriers_ > 0) SendResume();
  return absl::OkStatus();
}

absl::Status Shard::OnTreeOpened(const TreePart& part) {
  rates_.push_back(part.rate);
  return absl::OkStatus();
}

void Shard::OnTreeClosed(const TreeKey& tree, const absl::Status& cause) {
  if (tree.epoch == trees_.epoch && !cause.ok() && !IsDeparture(cause)) Fail(cause);
}

void Shard::OnTreeFrame(const TreeKey& tree, Frame frame) {
  if (tree.epoch != trees_.epoch || failing()) return;
  if (absl::Status status = Handle(tree.tree, std::move(frame)); !status.ok()) FailHere(status);
}

void Shard::FailHere(const absl::Status& cause) {
  Fail(WithContext(cause, absl::StrCat("shard ", trees_.shard, " on ", node())));
}

absl::Status Shard::Handle(uint32_t tree, Frame frame) {
  const FrameType type = frame.header.type;
  if (!aggregator_) return ProtocolError("a frame came before the job started");
  if (type == FrameType::kUp) return aggregator_->OnUp(tree, std::move(frame));
  if (type == FrameType::kEnd) return aggregator_->OnEnd(tree, frame);
  if (type == FrameType::kStart) {
    BANYAN_ASSIGN_OR_RETURN(const RoundTerms terms, RoundTerms::DecodeStart(frame.payload.view()));
    return aggregator_->StartRound(frame.header.round, terms);
  }
  if (!lead_) return ProtocolError("a frame for the lead shard came to another");
  if (type == FrameType::kBegin) {
    BANYAN_ASSIGN_OR_RETURN(RoundTerms terms, RoundTerms::Decode(frame.payload.view()));
    lead_->OnBegin(frame.header.round, std::move(terms));
  } else if (type == FrameType::kDone) {
    lead_->OnDone(frame.header.round);
    BANYAN_ASSIGN_OR_RETURN(const RoundReport report, RoundReport::Decode(frame.payload.view()));
    tuner_->OnReport(report);
  } else if (type == FrameType::kBarrier && frame.header.round > barriers_) {
    barriers_ = frame.header.round;
    SendResume();
  }
  return absl::OkStatus();
}

absl::Time Shard::Advance(absl::Time now) {
  if (!aggregator_ || failing()) return absl::InfiniteFuture();
  const absl::StatusOr<absl::Time> stepped = aggregator_->Advance(now);
  if (!stepped.ok()) FailHere(stepped.status());
  const absl::Time wake = stepped.value_or(absl::InfiniteFuture());
  if (!lead_ || failing()) return wake;
  tuner_->Advance(now);
  return std::min(wake, lead_->Advance(now));
}

// The workers carry the terms on into the other shards' trees.
void Shard::StartRound(uint64_t round, RoundTerms terms) {
  tuner_->Tune(terms);
  const Frame start{{.type = FrameType::kStart, .round = round}, {}, pool().Copy(terms.Encode())};
  if (absl::Status status = Handle(0, start); !status.ok()) return Fail(status);
  for (uint32_t tree = 0; tree < rates_.size(); ++tree) SendDown(tree, start);
}

void Shard::SendResume() { SendDown(0, {{.type = FrameType::kResume, .round = barriers_}}); }

void Shard::SendDown(uint32_t tree, Frame frame) {
  TreeKey key = trees_;
  key.tree = tree;
  switchboard().Submit(key, std::move(frame));
}

}  // namespace banyan
