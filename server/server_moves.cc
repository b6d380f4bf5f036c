// This file has the part of Server that moves its state to other shards, and takes theirs.
#include <utility>

#include "base/status.h"
#include "model/model_proto.h"
#include "server/server.h"

namespace banyan::server {

void Server::BeginMove(JobId job, uint64_t epoch) {
  move_ = std::make_unique<Move>(job, epoch, engine(), [this, job, epoch](std::string_view cause) {
    ReportBroken({{job, net::Purpose::kMove}, epoch},
                 absl::StrCat("the server on ", node(), ": ", cause));
  });
}

absl::Status Server::OnGather(const proto::Gather& gather) {
  const proto::Load& part = gather.part();
  BeginMove(JobId{gather.job()}, part.epoch());
  other_.reset();
  if (std::cmp_greater_equal(part.shard(), part.shares_size()))
    return net::ProtocolError("the scheduler named no shard");
  BANYAN_ASSIGN_OR_RETURN(model_, model::FromProto(part.model()));
  auto store = std::make_unique<BlockStore>(StoreOptions(part.shard(), part.shares()));
  BANYAN_RETURN_IF_ERROR(store->CheckFits(options_.gpu == nullptr));
  move_->Gather(std::move(store), net::IndexSet::DecodeOrEmpty(gather.sources()));
  SendReady(part.epoch());
  return absl::OkStatus();
}

absl::Status Server::OnScatter(const proto::Scatter& scatter) {
  if (!move_) BeginMove(JobId{scatter.job()}, scatter.epoch());
  if (!replicated())
    return net::ProtocolError("the scheduler named a server that lacks the shard's state");
  return replicated()->replica().AfterGathering([this, scatter] {
    if (move_ && move_->epoch() == scatter.epoch())
      CheckMove(move_->Scatter(scatter, replicated()->replica()));
    return absl::OkStatus();
  });
}

absl::Status Server::AdvanceMove() {
  BANYAN_RETURN_IF_ERROR(move_->Advance());
  std::optional<Replica::Setup> gathered = move_->TakeGathered();
  if (!gathered) return absl::OkStatus();
  BANYAN_ASSIGN_OR_RETURN(other_, Hold(*std::move(gathered), move_->epoch()));
  proto::ClientMessage message;
  proto::Position& position = *message.mutable_loaded()->mutable_position();
  position.set_epoch(move_->epoch());
  other_->Describe(position);
  Send(std::move(message));
  return absl::OkStatus();
}

void Server::CheckMove(const absl::Status& status) {
  if (!status.ok() && move_) move_->BreakOff(status.message());
}

void Server::Choose(uint64_t since) {
  if (!other_ || since == 0 || other_->since() != since) return;
  if (replicated()) replicated()->EndReplication();
  other_ = role_.HoldInstead(std::move(other_));
}

}  // namespace banyan::server
