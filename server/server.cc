#include "server/server.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "model/model_proto.h"
#include "net/control/messages.h"
#include "net/control/registration.h"

namespace banyan::server {

Server::Server(net::MemberContext context, ServerOptions options)
    : net::Member(std::move(context)),
      net::TransferClient(engine(), net::Purpose::kRound),
      options_(std::move(options)),
      checkpointer_({options_.checkpoints, options_.job, node(), options_.background, options_.log,
                     [this](proto::ClientMessage message) { Send(std::move(message)); }}) {
  proto::Registration registration;
  registration.set_role(proto::ROLE_SHARD);
  registration.set_job(options_.job);
  registration.set_standby(options_.standby);
  if (!options_.checkpoints.folder.empty()) {
    registration.mutable_checkpoints()->set_seconds(options_.checkpoints.seconds);
    registration.mutable_checkpoints()->set_rounds(options_.checkpoints.rounds);
  }
  Register(std::move(registration));
}

void Server::Stop() {
  if (!replicated()) return Finish(absl::OkStatus());
  if (stop_due_) return;
  stop_due_ = absl::InfiniteFuture();
  AskToLeave();
}

void Server::AskAgain() {
  // Before its first membership, the job may be another run under the new scheduler.
  if (!rejoin_state_.has_membership()) {
    ++orders_;
    checkpointer_.Release();
    if (inspected_) LetGo();
  }
  AskToLeave();
}

void Server::AskToLeave() {
  proto::ClientMessage message;
  if (job_over_) {
    message.mutable_leave();
  } else if (stop_due_) {
    message.mutable_drain();
  } else {
    return;
  }
  Send(std::move(message));
}

void Server::AddRejoinState(proto::Registration& registration) const {
  if (rejoin_state_.has_membership()) *registration.mutable_rejoin_state() = rejoin_state_;
}

bool Server::waits_out_scheduler() const {
  const ReplicationEnd* const followed =
      replicated() && !session() ? replicated()->replication() : nullptr;
  return phase_ == Phase::kRunning || (followed != nullptr && !followed->broken());
}

void Server::OnMessage(const proto::SchedulerMessage& message, absl::Time now) {
  if (message.has_ended()) {
    const absl::Status verdict = net::FromProto(message.ended().error());
    if (message.ended().displaced() && saves() && !failing()) return SaveAndEnd(verdict);
    replaced_ = message.ended().replaced();
    return Finish(verdict, net::Dismissal(verdict));
  }
  if (failing()) return;
  if (absl::Status status = Handle(message, now); !status.ok()) FailHere(status);
}

absl::Status Server::Handle(const proto::SchedulerMessage& message, absl::Time now) {
  if (message.has_load()) return OnLoad(message.load());
  if (message.has_start()) return OnMembership(message.start());
  if (message.has_follow()) return OnFollow(message.follow());
  if (message.has_fetch()) return OnFetch(message.fetch());
  if (message.has_claim()) OnClaim(message.claim());
  if (message.has_gather()) CheckMove(OnGather(message.gather()));
  if (message.has_scatter()) CheckMove(OnScatter(message.scatter()));
  Replica* const replica = replicated() ? &replicated()->replica() : nullptr;
  if (message.has_save()) return checkpointer_.Save(message.save(), replica);
  if (message.has_commit()) checkpointer_.Commit(message.commit(), model_, replica);
  if (message.has_halt()) OnHalt(message.halt());
  if (message.feed().keep()) options_.keep_feed();
  if (!session()) return absl::OkStatus();
  if (message.has_grant()) session()->OnGrant(message.grant(), now);
  if (!message.has_plan()) return absl::OkStatus();
  rejoin_state_.set_epoch(message.plan().epoch());
  phase_ = Phase::kRunning;
  // Where rounds may skip workers, the job goes on without those who have left.
  const net::JobOptions options = net::JobOptions::Of(rejoin_state_.membership().options());
  deserted_ &= options.may_skip_workers() &&
               net::RanksOf(rejoin_state_.membership()).size() < options.workers();
  return session()->OnPlan(message.plan());
}

void Server::OnHalt(const proto::Halt& halt) {
  EndAlone();
  rejoin_state_.set_epoch(halt.epoch());
  deserted_ |= halt.deserted();
  ++orders_;
  AbandonTrees();
  if (session()) session()->Halt();
  move_.reset();
  Choose(halt.since());
  if (replicated() && (halt.orphaned() || replicated()->copying())) replicated()->EndReplication();
  const bool doubts = halt.doubted() && replicated() && checkpointer_.has_folder();
  phase_ = doubts ? Phase::kDoubting : Phase::kHalting;
  if (doubts) Doubt();
}

proto::Position Server::Position() const {
  proto::Position position;
  position.set_epoch(rejoin_state_.epoch());
  position.set_deserted(deserted_);
  if (replicated()) replicated()->Describe(position);
  return position;
}

BlockStore::Options Server::StoreOptions(
    uint32_t shard, const google::protobuf::RepeatedField<double>& shares) const {
  return {model_, {shares.begin(), shares.end()}, shard, options_.memory_bytes};
}

void Server::LoseTrees() {
  if (phase_ == Phase::kRunning) phase_ = Phase::kIdle;
}

void Server::AbandonTrees() {
  engines().ForEach([&](net::Engine& each) { each.AbandonAll(job(), net::Purpose::kRound); });
  LoseTrees();
}

void Server::LetGo() {
  const net::Engines::Pause pause(engines());
  move_.reset();
  other_.reset();
  role_.Release();
}

absl::StatusOr<std::unique_ptr<ReplicatedShard>> Server::Hold(Replica::Setup setup,
                                                              uint64_t since) {
  BANYAN_RETURN_IF_ERROR(setup.store->CheckFits(options_.gpu == nullptr));
  if (options_.gpu != nullptr) {
    BANYAN_ASSIGN_OR_RETURN(setup.gpu, gpu::Lane::Create(*options_.gpu));
  }
  return std::make_unique<ReplicatedShard>(std::move(setup), since, engine(),
                                           std::bind_front(&Server::OnReplicationClosed, this));
}

absl::Status Server::OnMembership(const proto::Start& start) {
  EndAlone();
  BANYAN_ASSIGN_OR_RETURN(model_, model::FromProto(start.model()));
  *rejoin_state_.mutable_membership() = start.membership();
  *rejoin_state_.mutable_model() = start.model();
  const proto::Membership& membership = rejoin_state_.membership();
  if (membership.standbys_size() != membership.shards_size() ||
      membership.shares_size() != membership.shards_size()) {
    return net::ProtocolError("the scheduler started the job wrongly");
  }
  const auto place_in = [&](const auto& assignments) {
    return static_cast<int>(
        std::ranges::find(assignments, identity(), &proto::ShardAssignment::holder) -
        assignments.begin());
  };
  const int shard = place_in(membership.shards());
  move_.reset();
  if (shard < membership.shards_size()) Choose(membership.shards(shard).since());
  other_.reset();
  if (shard < membership.shards_size()) {
    BANYAN_RETURN_IF_ERROR(Serve(shard));
  } else if (const int followed = place_in(membership.standbys());
             followed < membership.standbys_size()) {
    BANYAN_RETURN_IF_ERROR(StandBy(followed));
  } else {
    AbandonTrees();
    LetGo();
  }
  if (replicated() && membership.has_catch_up_before()) {
    const net::JobOptions options = net::JobOptions::Of(membership.options());
    replicated()->replica().AwaitCatchUp(options.codecs(), options.group_count());
  }
  KeepFolder(shard == 0);
  SendReady(membership.epoch());
  return absl::OkStatus();
}

absl::Status Server::Serve(uint32_t shard) {
  const proto::Membership& membership = rejoin_state_.membership();
  if (!replicated() ||
      replicated()->since() != membership.shards(static_cast<int>(shard)).since() || session()) {
    return net::ProtocolError("the scheduler named a server that lacks the shard's state");
  }
  if (const ReplicationEnd* const replication = replicated()->replication()) {
    if (replication->stream().epoch != membership.standbys(static_cast<int>(shard)).since()) {
      replicated()->EndReplication();
    } else if (replication->broken()) {
      ReportBroken(replication->stream(), "the stream to a standby has broken");
    }
  }
  if (!membership.repair()) {
    replicated()->results().Clear();
    BANYAN_RETURN_IF_ERROR(
        replicated()->Apply(net::UpdateOf(net::UpdateKind::kGiveUp, membership.round())));
  }
  role_.Serve(std::make_unique<ShardSession>(
      membership, *replicated(), engine(),
      [this](proto::ClientMessage message) { Send(std::move(message)); }));
  return absl::OkStatus();
}

absl::Status Server::StandBy(uint32_t shard) {
  const proto::Membership& membership = rejoin_state_.membership();
  const uint64_t since = membership.standbys(static_cast<int>(shard)).since();
  if (replicated() && replicated()->since() == since) return absl::OkStatus();
  LetGo();
  BANYAN_ASSIGN_OR_RETURN(
      std::unique_ptr<ReplicatedShard> empty,
      Hold({std::make_unique<BlockStore>(StoreOptions(shard, membership.shares()))}, 0));
  role_.Hold(std::move(empty));
  replicated()->Follow({{job(), net::Purpose::kReplication}, since, shard});
  return absl::OkStatus();
}

absl::Status Server::OnFollow(const proto::Follow& follow) {
  if (!session())
    return net::ProtocolError("the scheduler gave a standby to a server that is no shard");
  return replicated()->AddStandby({{job(), net::Purpose::kReplication},
                                   follow.epoch(),
                                   replicated()->replica().store().shard()},
                                  follow.opening(),
                                  [this, epoch = follow.epoch()] { SendReady(epoch); });
}

absl::Status Server::OnFetch(const proto::Fetch& fetch) {
  if (!session()) return absl::OkStatus();
  const net::TreeKey stream{{job(), net::Purpose::kFetch, fetch.rank()},
                            fetch.ticket(),
                            replicated()->replica().store().shard()};
  BANYAN_RETURN_IF_ERROR(replicated()->fetches().Serve(
      stream, fetch.opening(), net::IndexSet::DecodeOrEmpty(fetch.tensors())));
  session()->FollowFetches();
  return absl::OkStatus();
}

void Server::SendReady(uint64_t epoch) {
  proto::ClientMessage message;
  message.set_ready(epoch);
  Send(std::move(message));
}

std::optional<net::Closure> Server::OnTreeOpened(const net::TreePart& part) {
  if (!part.is_root() || !session() || !session()->IsCurrent(part.key))
    return net::Closure::Broken("the plan is an old one, or another job's");
  session()->OnTreeOpened(part);
  return std::nullopt;
}

void Server::OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) {
  if (outcome() || !session() || halting() || !session()->IsCurrent(tree) || closure.done()) return;
  LoseTrees();
  if (closure.reason == net::Closure::Reason::kJobOver) {
    OnJobOver();
  } else if (closure.reason == net::Closure::Reason::kDeparted) {
    deserted_ = true;
    // The other groups have no tree in common with the worker that has left.
    if (session()->grouped()) session()->CloseTrees(closure);
  } else if (closure.reason == net::Closure::Reason::kBroken) {
    ReportBroken(tree, closure.message);
  } else if (scheduler_error() && saves()) {
    verdict_ = closure.error();
  } else {
    Fail(closure.error());
  }
}

void Server::OnReplicationClosed(const net::TreeKey& stream, const net::Closure& closure) {
  if (outcome()) return;
  if (closure.reason == net::Closure::Reason::kJobOver) return OnJobOver();
  if (session()) ReportBroken(stream, closure.done() ? "a standby has ended" : closure.message);
}

// A shard of a job with checkpoints stays on to write its last one.
void Server::OnJobOver() {
  LoseTrees();
  job_over_ = true;
  AskToLeave();
  if (!saves()) Finish(absl::OkStatus(), net::Closure::JobOver());
}

std::string Server::Label() const {
  return session() ? absl::StrCat("shard ", replicated()->replica().store().shard(), " on ", node())
                   : "the server on " + node();
}

absl::Time Server::Advance(absl::Time now) {
  if (failing()) return absl::InfiniteFuture();
  const absl::StatusOr<absl::Time> wake = AdvanceWork(now);
  if (!wake.ok()) FailHere(wake.status());
  const absl::StatusOr<absl::Time> save_at = AdvanceLastSave(now);
  if (!save_at.ok()) FailHere(save_at.status());
  return std::min({wake.value_or(absl::InfiniteFuture()), save_at.value_or(absl::InfiniteFuture()),
                   AdvanceStop(now), checkpointer_.Advance(now)});
}

absl::StatusOr<absl::Time> Server::AdvanceWork(absl::Time now) {
  absl::Time wake = absl::InfiniteFuture();
  if (replicated()) {
    BANYAN_ASSIGN_OR_RETURN(wake, replicated()->Advance(now));
  }
  if (move_) CheckMove(AdvanceMove());
  if (!halting()) {
    if (!session()) return wake;
    BANYAN_ASSIGN_OR_RETURN(const absl::Time session_wake, session()->Advance(now, alone()));
    return std::min(wake, session_wake);
  }
  if (phase_ == Phase::kDoubting || (replicated() && !replicated()->idle())) return wake;
  const net::Engines::Pause pause(engines());
  phase_ = Phase::kIdle;
  role_.StopServing();
  if (replicated()) replicated()->results().Reopen();
  proto::ClientMessage message;
  *message.mutable_position() = Position();
  Send(std::move(message));
  return wake;
}

// The scheduler sees to a server that is stopping, unless it is away.
absl::Time Server::AdvanceStop(absl::Time now) {
  if (!stop_due_) return absl::InfiniteFuture();
  const absl::Time due = std::min(*stop_due_, now + net::kTimeToDrain + timeout());
  stop_due_ = due;
  std::optional<absl::Status> saved;
  if (last_save_ && last_save_->stage == LastSave::Stage::kDone) saved = last_save_->result;
  if (!saves() && (scheduler_error() || now >= due)) saved = absl::OkStatus();
  if (!saved && now < due) return due;
  Finish(WithContext(saved.value_or(absl::DeadlineExceededError("it took too long")),
                     "stopped without a new checkpoint"),
         net::Closure::Broken(absl::StrCat("the server on ", node(), " was stopped")));
  return absl::InfiniteFuture();
}

}  // namespace banyan::server
