#include "server/shard.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "model/model_proto.h"
#include "net/control/messages.h"
#include "net/control/registration.h"

namespace banyan {

Shard::Shard(MemberContext context, ShardOptions options)
    : Member(std::move(context)),
      TransferClient(engine(), Purpose::kRound),
      options_(std::move(options)),
      archivist_({options_.checkpoints, options_.job, node(), options_.background, options_.log,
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

void Shard::Stop() {
  if (!custody()) return Finish(absl::OkStatus());
  if (!std::exchange(stopping_, true)) AskToLeave();
}

void Shard::AskAgain() {
  // A job that has no charter yet may be another run under this scheduler.
  if (!standing_.has_charter()) {
    ++orders_;
    archivist_.Release();
    if (inspected_) LetGo();
  }
  AskToLeave();
}

void Shard::AskToLeave() {
  proto::ClientMessage message;
  if (job_over_) {
    message.mutable_leave();
  } else if (stopping_) {
    message.mutable_drain();
  } else {
    return;
  }
  Send(std::move(message));
}

void Shard::AddStanding(proto::Registration& registration) const {
  if (standing_.has_charter()) *registration.mutable_standing() = standing_;
}

bool Shard::occupied() const {
  const ReplicationEnd* const followed =
      custody() && !service() ? custody()->replication() : nullptr;
  return phase_ == Phase::kRunning || (followed != nullptr && !followed->broken());
}

void Shard::OnMessage(const proto::SchedulerMessage& message, absl::Time now) {
  if (message.has_ended()) {
    const absl::Status verdict = FromProto(message.ended().error());
    if (message.ended().displaced() && saves() && !failing()) return SaveAndEnd(verdict);
    replaced_ = message.ended().replaced();
    return Finish(verdict, Dismissal(verdict));
  }
  if (failing()) return;
  if (absl::Status status = Handle(message, now); !status.ok()) FailHere(status);
}

absl::Status Shard::Handle(const proto::SchedulerMessage& message, absl::Time now) {
  if (message.has_load()) return OnLoad(message.load());
  if (message.has_start()) return OnStart(message.start());
  if (message.has_follow()) return OnFollow(message.follow());
  if (message.has_fetch()) return OnFetch(message.fetch());
  if (message.has_claim()) OnClaim(message.claim());
  if (message.has_gather()) CheckMove(OnGather(message.gather()));
  if (message.has_scatter()) CheckMove(OnScatter(message.scatter()));
  Replica* const replica = custody() ? &custody()->replica() : nullptr;
  if (message.has_save()) return archivist_.Save(message.save(), replica);
  if (message.has_commit()) archivist_.Commit(message.commit(), model_, replica);
  if (message.has_halt()) OnHalt(message.halt());
  if (message.feed().keep()) options_.keep_feed();
  if (!service()) return absl::OkStatus();
  if (message.has_grant()) service()->OnGrant(message.grant(), now);
  if (!message.has_plan()) return absl::OkStatus();
  standing_.set_epoch(message.plan().epoch());
  phase_ = Phase::kRunning;
  // Where the roll is called, the job goes on without those who have left.
  const JobOptions options = JobOptions::Of(standing_.charter().options());
  deserted_ &=
      options.may_skip_workers() && RanksOf(standing_.charter()).size() < options.workers();
  return service()->OnPlan(message.plan());
}

void Shard::OnHalt(const proto::Halt& halt) {
  EndAlone();
  standing_.set_epoch(halt.epoch());
  deserted_ |= halt.deserted();
  ++orders_;
  AbandonTrees();
  move_.reset();
  Choose(halt.since());
  if (custody() && (halt.orphaned() || custody()->copying())) custody()->EndReplication();
  const bool doubts = halt.doubted() && custody() && archivist_.has_folder();
  phase_ = doubts ? Phase::kDoubting : Phase::kHalting;
  if (doubts) Doubt();
}

proto::Position Shard::Position() const {
  proto::Position position;
  position.set_epoch(standing_.epoch());
  position.set_deserted(deserted_);
  if (custody()) custody()->Describe(position);
  return position;
}

BlockStore::Options Shard::StoreOptions(
    uint32_t shard, const google::protobuf::RepeatedField<double>& shares) const {
  return {model_, {shares.begin(), shares.end()}, shard, options_.memory_bytes};
}

void Shard::LoseTrees() {
  if (phase_ == Phase::kRunning) phase_ = Phase::kIdle;
}

void Shard::AbandonTrees() {
  engine().Abandon({job(), Purpose::kRound});
  LoseTrees();
}

void Shard::LetGo() {
  move_.reset();
  other_.reset();
  role_.Release();
}

absl::StatusOr<std::unique_ptr<Custody>> Shard::Hold(Replica::Setup setup, uint64_t since) {
  BANYAN_RETURN_IF_ERROR(setup.store->CheckFits(options_.gpu == nullptr));
  if (options_.gpu != nullptr) {
    BANYAN_ASSIGN_OR_RETURN(setup.gpu, gpu::Lane::Create(*options_.gpu));
  }
  return std::make_unique<Custody>(std::move(setup), since, engine(),
                                   std::bind_front(&Shard::OnReplicationClosed, this));
}

absl::Status Shard::OnStart(const proto::Start& start) {
  EndAlone();
  BANYAN_ASSIGN_OR_RETURN(model_, FromProto(start.model()));
  *standing_.mutable_charter() = start.charter();
  *standing_.mutable_model() = start.model();
  const proto::Charter& charter = standing_.charter();
  if (charter.standbys_size() != charter.shards_size() ||
      charter.shares_size() != charter.shards_size()) {
    return ProtocolError("the scheduler started the job wrongly");
  }
  const auto place_in = [&](const auto& seats) {
    return static_cast<int>(std::ranges::find(seats, identity(), &proto::Seat::holder) -
                            seats.begin());
  };
  const int shard = place_in(charter.shards());
  move_.reset();
  if (shard < charter.shards_size()) Choose(charter.shards(shard).since());
  other_.reset();
  if (shard < charter.shards_size()) {
    BANYAN_RETURN_IF_ERROR(Serve(shard));
  } else if (const int followed = place_in(charter.standbys());
             followed < charter.standbys_size()) {
    BANYAN_RETURN_IF_ERROR(StandBy(followed));
  } else {
    AbandonTrees();
    LetGo();
  }
  if (custody() && charter.has_catch_up_before())
    custody()->replica().AwaitCatchUp(JobOptions::Of(charter.options()).codecs());
  KeepFolder(shard == 0);
  SendReady(charter.epoch());
  options_.on_charter(charter);
  return absl::OkStatus();
}

absl::Status Shard::Serve(uint32_t shard) {
  const proto::Charter& charter = standing_.charter();
  if (!custody() || custody()->since() != charter.shards(static_cast<int>(shard)).since() ||
      service()) {
    return ProtocolError("the scheduler named a server that lacks the shard's state");
  }
  if (const ReplicationEnd* const replication = custody()->replication()) {
    if (replication->stream().epoch != charter.standbys(static_cast<int>(shard)).since()) {
      custody()->EndReplication();
    } else if (replication->broken()) {
      ReportBroken(replication->stream(), "the stream to a standby has broken");
    }
  }
  if (!charter.repair()) {
    custody()->results().Clear();
    BANYAN_RETURN_IF_ERROR(custody()->Apply(UpdateOf(UpdateKind::kGiveUp, charter.round())));
  }
  role_.Serve(std::make_unique<Service>(
      charter, *custody(), engine(),
      [this](proto::ClientMessage message) { Send(std::move(message)); }));
  return absl::OkStatus();
}

absl::Status Shard::StandBy(uint32_t shard) {
  const proto::Charter& charter = standing_.charter();
  const uint64_t since = charter.standbys(static_cast<int>(shard)).since();
  if (custody() && custody()->since() == since) return absl::OkStatus();
  LetGo();
  BANYAN_ASSIGN_OR_RETURN(
      std::unique_ptr<Custody> empty,
      Hold({std::make_unique<BlockStore>(StoreOptions(shard, charter.shares()))}, 0));
  role_.Hold(std::move(empty));
  custody()->Follow({{job(), Purpose::kReplication}, since, shard});
  return absl::OkStatus();
}

absl::Status Shard::OnFollow(const proto::Follow& follow) {
  if (!service()) return ProtocolError("the scheduler gave a standby to a server that is no shard");
  return custody()->AddStandby(
      {{job(), Purpose::kReplication}, follow.epoch(), custody()->replica().store().shard()},
      follow.opening(), [this, epoch = follow.epoch()] { SendReady(epoch); });
}

absl::Status Shard::OnFetch(const proto::Fetch& fetch) {
  if (!service()) return absl::OkStatus();
  const TreeKey stream{
      {job(), Purpose::kFetch, fetch.rank()}, fetch.ticket(), custody()->replica().store().shard()};
  return custody()->fetches().Serve(stream, fetch.opening(),
                                    IndexSet::Decode(fetch.tensors()).value_or(IndexSet()));
}

void Shard::SendReady(uint64_t epoch) {
  proto::ClientMessage message;
  message.set_ready(epoch);
  Send(std::move(message));
}

std::optional<Closure> Shard::OnTreeOpened(const TreePart& part) {
  if (!part.is_root() || !service() || !service()->IsCurrent(part.key))
    return Closure::Broken("the plan is an old one, or another job's");
  service()->OnTreeOpened(part);
  return std::nullopt;
}

void Shard::OnTreeClosed(const TreeKey& tree, const Closure& closure) {
  if (outcome() || !service() || halting() || !service()->IsCurrent(tree) || closure.done()) return;
  LoseTrees();
  if (closure.reason == Closure::Reason::kJobOver) {
    OnJobOver();
  } else if (closure.reason == Closure::Reason::kDeparted) {
    deserted_ = true;
  } else if (closure.reason == Closure::Reason::kBroken) {
    ReportBroken(tree, closure.message);
  } else if (absence() && saves()) {
    doom_ = absl::AbortedError(closure.message);
  } else {
    Fail(absl::AbortedError(closure.message));
  }
}

void Shard::OnReplicationClosed(const TreeKey& stream, const Closure& closure) {
  if (outcome()) return;
  if (closure.reason == Closure::Reason::kJobOver) return OnJobOver();
  if (service()) ReportBroken(stream, closure.done() ? "a standby has ended" : closure.message);
}

// A shard has its last checkpoint to see to.
void Shard::OnJobOver() {
  LoseTrees();
  job_over_ = true;
  AskToLeave();
  if (!saves()) Finish(absl::OkStatus(), Closure::JobOver());
}

absl::Status Shard::OnTreeFrame(const TreeKey& tree, Frame frame) {
  if (!service() || !service()->IsCurrent(tree)) return absl::OkStatus();
  return service()->OnFrame(tree.tree, std::move(frame));
}

std::string Shard::Label() const {
  return service() ? absl::StrCat("shard ", custody()->replica().store().shard(), " on ", node())
                   : "the server on " + node();
}

absl::Time Shard::Advance(absl::Time now) {
  if (failing()) return absl::InfiniteFuture();
  const absl::StatusOr<absl::Time> wake = AdvanceWork(now);
  if (!wake.ok()) FailHere(wake.status());
  const absl::StatusOr<absl::Time> save_at = AdvanceStranded(now);
  if (!save_at.ok()) FailHere(save_at.status());
  return std::min({wake.value_or(absl::InfiniteFuture()), save_at.value_or(absl::InfiniteFuture()),
                   AdvanceStop(now), archivist_.Advance(now)});
}

absl::StatusOr<absl::Time> Shard::AdvanceWork(absl::Time now) {
  absl::Time wake = absl::InfiniteFuture();
  if (custody()) {
    BANYAN_ASSIGN_OR_RETURN(wake, custody()->Advance(now));
  }
  if (move_) CheckMove(AdvanceMove());
  if (!halting()) {
    if (!service()) return wake;
    BANYAN_ASSIGN_OR_RETURN(const absl::Time service_wake, service()->Advance(now, alone()));
    return std::min(wake, service_wake);
  }
  if (phase_ == Phase::kDoubting || (custody() && !custody()->idle())) return wake;
  phase_ = Phase::kIdle;
  role_.StopServing();
  if (custody()) custody()->results().Reopen();
  proto::ClientMessage message;
  *message.mutable_position() = Position();
  Send(std::move(message));
  return wake;
}

// The scheduler sees to a server that is stopping, unless it is away.
absl::Time Shard::AdvanceStop(absl::Time now) {
  if (!stopping_) return absl::InfiniteFuture();
  stop_seen_at_ = stop_seen_at_.value_or(now);
  const absl::Time due = *stop_seen_at_ + kTimeToDrain + timeout();
  std::optional<absl::Status> saved = stranding_ ? stranding_->saved : std::nullopt;
  if (!saves() && (absence() || now >= due)) saved = absl::OkStatus();
  if (!saved && now < due) return due;
  Finish(WithContext(saved.value_or(absl::DeadlineExceededError("it took too long")),
                     "stopped without a new checkpoint"),
         Closure::Broken(absl::StrCat("the server on ", node(), " was stopped")));
  return absl::InfiniteFuture();
}

}  // namespace banyan
