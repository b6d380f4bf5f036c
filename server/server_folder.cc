// This file has the part of Server that deals with the checkpoint folder: claiming it, loading from
// it, and saving to it when the scheduler is away.
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "model/model_proto.h"
#include "net/control/messages.h"
#include "net/control/registration.h"
#include "server/server.h"

namespace banyan::server {

Checkpointer::Then Server::Step(bool again, std::function<void()> next) {
  return [this, again, next = std::move(next), order = orders_](const absl::Status& status) {
    if (order != orders_ || failing()) return;
    if (status.ok()) return next();
    again ? Resign(status) : FailHere(status);
  };
}

void Server::Resign(const absl::Status& cause) {
  proto::ClientMessage message;
  net::ToProto(cause, *message.mutable_unfit());
  Send(std::move(message));
}

void Server::OnClaim(const proto::Claim& claim) {
  ++orders_;
  checkpointer_.SetRun(claim.job(), claim.epoch());
  const Checkpointer::Then answer =
      Step(claim.again(), [this, epoch = claim.epoch()] { SendReady(epoch); });
  if (!claim.again())
    return checkpointer_.Claim(std::min(FolderLease::kTerm, timeout() / 2), answer);
  checkpointer_.Inspect(Step(true, [this, answer] { checkpointer_.Reclaim(answer); }));
}

absl::Status Server::OnLoad(const proto::Load& load) {
  if (load.shard() >= static_cast<uint32_t>(load.shares_size()))
    return net::ProtocolError("the scheduler named no shard");
  ++orders_;
  LetGo();
  BANYAN_ASSIGN_OR_RETURN(model_, model::FromProto(load.model()));
  checkpointer_.SetRun(load.job(), load.epoch());
  const auto take = [this, epoch = load.epoch(),
                     order = orders_](absl::StatusOr<Checkpointer::Loaded> loaded) {
    if (order != orders_) return;
    if (absl::Status status = OnLoaded(epoch, std::move(loaded)); !status.ok()) FailHere(status);
  };
  checkpointer_.Inspect(Step(load.again(), [this, take, below = load.below(),
                                            options = StoreOptions(load.shard(), load.shares())] {
    inspected_ = true;
    checkpointer_.Load(options, below, take);
  }));
  return absl::OkStatus();
}

absl::Status Server::OnLoaded(uint64_t epoch, absl::StatusOr<Checkpointer::Loaded> loaded) {
  if (!loaded.ok()) return loaded.status();
  BANYAN_ASSIGN_OR_RETURN(std::unique_ptr<ReplicatedShard> held,
                          Hold(std::move(loaded->replica), epoch));
  const net::Engines::Pause pause(engines());
  role_.Hold(std::move(held));
  if (!loaded->checkpoint.empty() && replicated()->replica().store().shard() == 0)
    options_.log("loaded the checkpoint " + Printable(loaded->checkpoint));
  proto::ClientMessage message;
  *message.mutable_loaded()->mutable_position() = Position();
  message.mutable_loaded()->set_checkpoint(loaded->checkpoint);
  Send(std::move(message));
  return absl::OkStatus();
}

void Server::KeepFolder(bool lead) {
  if (!checkpointer_.has_folder()) return;
  checkpointer_.SetRun(rejoin_state_.membership().job(), rejoin_state_.membership().epoch());
  // A server that holds a shard's state stays even if its folder is wrong: the state is worth more.
  if (!std::exchange(inspected_, true)) {
    checkpointer_.Inspect([this](const absl::Status& status) {
      if (!status.ok() && !saves()) Resign(status);
    });
  }
  if (!lead) return checkpointer_.Release();
  checkpointer_.Reclaim([this](const absl::Status& status) {
    if (!status.ok()) options_.log(absl::StrCat("warning: ", status.message()));
  });
}

void Server::Doubt() {
  checkpointer_.FindNewest([this, order = orders_](uint64_t newest) {
    if (order != orders_) return;
    phase_ = Phase::kHalting;
    if (!replicated() || newest <= replicated()->replica().rounds()) return;
    options_.log(absl::StrCat("the job has gone on without this server, to a checkpoint of ",
                              Counted(newest, "round")));
    LetGo();
  });
}

bool Server::saves() const {
  const proto::Membership& membership = rejoin_state_.membership();
  return membership.checkpoints() && replicated() &&
         std::ranges::any_of(membership.shards(), [&](const proto::ShardAssignment& assignment) {
           return assignment.holder() == identity() && assignment.since() == replicated()->since();
         });
}

void Server::SaveAndEnd(const absl::Status& verdict) {
  Withdraw(verdict);
  AbandonTrees();
  verdict_ = verdict;
}

absl::StatusOr<absl::Time> Server::AdvanceLastSave(absl::Time now) {
  using Stage = LastSave::Stage;
  if (verdict_ && !scheduler_error()) Fail(*verdict_);
  // Other shards may have saved and gone by the time that a scheduler is back.
  const bool concluding = job_over_ && last_save_ && last_save_->stage != Stage::kWaiting;
  if (!concluding &&
      (!scheduler_error() || !saves() || (phase_ == Phase::kRunning && !stop_due_))) {
    last_save_.reset();
    return absl::InfiniteFuture();
  }
  if (!last_save_) last_save_ = std::make_shared<LastSave>(LastSave{now});
  // A scheduler that is restarted soon saves better, since it can have all shards agree on a round.
  const absl::Time due = last_save_->since + std::min(net::kTimeToDrain, timeout() / 2);
  if (now < due && !verdict_) return due;

  const net::Engines::Pause pause(engines());
  pause.Settle();
  // A round whose gradients have all come may take several turns to end.
  const bool settled = replicated()->idle() && (halting() || !session() || session()->idle());
  if (settled && last_save_->stage == Stage::kWaiting) {
    last_save_->stage = Stage::kWriting;
    Replica& replica = replicated()->replica();
    const proto::Membership& membership = rejoin_state_.membership();
    proto::Save save;
    save.set_rounds(replica.rounds());
    save.set_ticket(membership.job() ^ membership.author() ^ membership.epoch());
    save.set_within_next(
        net::CanSaveMidRound(net::JobOptions::Of(membership.options()), !model_.tables.empty()));
    const absl::Duration patience = (job_over_ ? timeout() : net::kTimeToDrain) / 3;
    const auto note = [this, last_save = last_save_, save](const absl::Status& saved) {
      const std::string what = "checkpoint of " + Counted(save.rounds(), "round");
      options_.log(saved.ok() ? "without the scheduler, the shards have written the " + what
                              : absl::StrCat("warning: no ", what, ": ", saved.message()));
      last_save->stage = Stage::kDone;
      last_save->result = WithContext(saved, "it has no scheduler");
    };
    BANYAN_RETURN_IF_ERROR(checkpointer_.SaveAlone(save, replica, patience, note));
  }
  if (last_save_->stage != Stage::kDone) return absl::InfiniteFuture();
  if (verdict_) Finish(*verdict_);
  if (last_save_->result.ok() && job_over_) {
    proto::ClientMessage message;
    message.mutable_leave()->set_saved(true);
    Send(std::move(message));
    Finish(absl::OkStatus(), net::Closure::JobOver());
  }
  return absl::InfiniteFuture();
}

}  // namespace banyan::server
