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
  if (!custody_) return Finish(absl::OkStatus());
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
  return trees_whole_ ||
         (!service_ && custody_ && custody_->stream() && !custody_->stream_broken());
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
  Replica* const replica = custody_ ? &custody_->replica() : nullptr;
  if (message.has_save()) return archivist_.Save(message.save(), replica);
  if (message.has_commit()) archivist_.Commit(message.commit(), model_, replica);
  if (message.has_halt()) OnHalt(message.halt());
  if (message.feed().keep()) options_.keep_feed();
  if (!service_) return absl::OkStatus();
  if (message.has_grant()) service_->OnGrant(message.grant(), now);
  if (!message.has_plan()) return absl::OkStatus();
  standing_.set_epoch(message.plan().epoch());
  trees_whole_ = true;
  // Where the roll is called, the job goes on without those who have left.
  const proto::JobOptions& options = standing_.charter().options();
  deserted_ &= CallsRoll(options) && RanksOf(standing_.charter()).size() < options.workers();
  return service_->OnPlan(message.plan());
}

void Shard::OnHalt(const proto::Halt& halt) {
  EndAlone();
  standing_.set_epoch(halt.epoch());
  halting_ = true;
  deserted_ |= halt.deserted();
  trees_whole_ = false;
  ++orders_;
  switchboard().Abandon(job());
  move_.reset();
  Choose(halt.since());
  if (custody_ && (halt.orphaned() || custody_->copying())) custody_->CutStream();
  doubting_ = halt.doubted() && custody_ && archivist_.has_folder();
  if (doubting_) Doubt();
}

proto::Position Shard::Position() const {
  proto::Position position;
  position.set_epoch(standing_.epoch());
  position.set_deserted(deserted_);
  if (custody_) custody_->Describe(position);
  return position;
}

BlockStore::Options Shard::StoreOptions(
    uint32_t shard, const google::protobuf::RepeatedField<double>& shares) const {
  return {model_, {shares.begin(), shares.end()}, shard, options_.memory_bytes};
}

// The GPU's work refers to the service.
void Shard::LetGo() {
  move_.reset();
  other_.reset();
  custody_.reset();
  service_.reset();
}

absl::StatusOr<std::unique_ptr<Custody>> Shard::Hold(Replica::Setup setup, uint64_t since) {
  BANYAN_RETURN_IF_ERROR(setup.store->CheckFits(options_.gpu == nullptr));
  if (options_.gpu != nullptr) {
    BANYAN_ASSIGN_OR_RETURN(setup.gpu, gpu::Lane::Create(*options_.gpu));
  }
  return std::make_unique<Custody>(std::move(setup), since, pool(), switchboard());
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
    switchboard().Abandon(job());
    trees_whole_ = false;
    LetGo();
  }
  if (custody_ && charter.has_catch_up_before())
    custody_->replica().AwaitCatchUp(CompressionOf(charter.options()));
  KeepFolder(shard == 0);
  SendReady(charter.epoch());
  options_.on_charter(charter);
  return absl::OkStatus();
}

absl::Status Shard::Serve(uint32_t shard) {
  const proto::Charter& charter = standing_.charter();
  if (!custody_ || custody_->since() != charter.shards(static_cast<int>(shard)).since() ||
      service_) {
    return ProtocolError("the scheduler named a server that lacks the shard's state");
  }
  if (const std::optional<TreeKey> stream = custody_->stream()) {
    if (stream->epoch != charter.standbys(static_cast<int>(shard)).since()) {
      custody_->CutStream();
    } else if (custody_->stream_broken()) {
      ReportBroken(*stream, absl::UnavailableError("the stream to a standby has broken"));
    }
  }
  if (!charter.repair()) {
    custody_->results().Clear();
    BANYAN_RETURN_IF_ERROR(custody_->Apply(UpdateOf(UpdateKind::kGiveUp, charter.round())));
  }
  service_ =
      std::make_unique<Service>(charter, *custody_, pool(), switchboard(),
                                [this](proto::ClientMessage message) { Send(std::move(message)); });
  return absl::OkStatus();
}

absl::Status Shard::StandBy(uint32_t shard) {
  const proto::Charter& charter = standing_.charter();
  const uint64_t since = charter.standbys(static_cast<int>(shard)).since();
  if (custody_ && custody_->since() == since) return absl::OkStatus();
  LetGo();
  BANYAN_ASSIGN_OR_RETURN(
      custody_, Hold({std::make_unique<BlockStore>(StoreOptions(shard, charter.shares()))}, 0));
  custody_->Follow({MirrorOf(job()), since, shard});
  return absl::OkStatus();
}

absl::Status Shard::OnFollow(const proto::Follow& follow) {
  if (!service_) return ProtocolError("the scheduler gave a standby to a server that is no shard");
  BANYAN_RETURN_IF_ERROR(switchboard().OpenRoot(follow.opening()));
  return custody_->AddStandby(
      {MirrorOf(job()), follow.epoch(), custody_->replica().store().shard()},
      [this, epoch = follow.epoch()] { SendReady(epoch); });
}

absl::Status Shard::OnFetch(const proto::Fetch& fetch) {
  if (!service_) return absl::OkStatus();
  BANYAN_RETURN_IF_ERROR(switchboard().OpenRoot(fetch.opening()));
  custody_->Tell(
      IndexSet::Decode(fetch.tensors()).value_or(IndexSet()),
      {FetchOf(job(), fetch.rank()), fetch.ticket(), custody_->replica().store().shard()});
  return absl::OkStatus();
}

void Shard::SendReady(uint64_t epoch) {
  proto::ClientMessage message;
  message.set_ready(epoch);
  Send(std::move(message));
}

absl::Status Shard::OnTreeOpened(const TreePart& part) {
  const bool own = part.parent_label.empty();
  if (own && service_ && service_->Owns(part.key)) service_->OnTreeOpened(part);
  if (own || (custody_ && custody_->stream() == part.key) || (move_ && move_->Owns(part.key)))
    return absl::OkStatus();
  return absl::UnavailableError("it no longer stands by for that shard");
}

void Shard::OnTreeClosed(const TreeKey& tree, const absl::Status& cause) {
  if (move_ && move_->Owns(tree)) return CheckMove(cause);
  if (custody_) custody_->StopTelling(tree);
  const bool stream = custody_ && custody_->stream() == tree;
  if (outcome() || (!stream && (!service_ || halting_ || !service_->Owns(tree) || cause.ok())))
    return;
  if (IsJobOver(cause)) return OnJobOver();
  if (stream) {
    custody_->OnStreamBroken();
    if (service_)
      ReportBroken(tree, cause.ok() ? absl::UnavailableError("a standby has ended") : cause);
    return;
  }
  trees_whole_ = false;
  if (IsDeparture(cause)) {
    deserted_ = true;
  } else if (IsPassing(cause)) {
    ReportBroken(tree, cause);
  } else if (absence() && saves()) {
    doom_ = cause;
  } else {
    Fail(cause);
  }
}

// A shard has its last checkpoint to see to.
void Shard::OnJobOver() {
  trees_whole_ = false;
  job_over_ = true;
  AskToLeave();
  if (!saves()) Finish(absl::OkStatus(), JobOver());
}

void Shard::OnTreeFrame(const TreeKey& tree, Frame frame) {
  absl::Status status;
  if (move_ && move_->Owns(tree)) return CheckMove(move_->OnFrame(tree, frame));
  if (failing() || !custody_) return;
  if (custody_->stream() == tree) {
    status = custody_->OnStreamFrame(frame);
  } else if (service_ && service_->Owns(tree)) {
    status = service_->OnFrame(tree.tree, std::move(frame));
  }
  if (!status.ok()) FailHere(status);
}

void Shard::FailHere(const absl::Status& cause) {
  Fail(WithContext(
      cause, absl::StrCat(service_ ? absl::StrCat("shard ", custody_->replica().store().shard())
                                   : "the server",
                          " on ", node())));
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
  if (custody_) {
    BANYAN_ASSIGN_OR_RETURN(wake, custody_->Advance(now));
  }
  if (move_) CheckMove(AdvanceMove());
  if (!halting_) {
    if (!service_) return wake;
    BANYAN_ASSIGN_OR_RETURN(const absl::Time service_wake, service_->Advance(now, alone()));
    return std::min(wake, service_wake);
  }
  if (doubting_ || (custody_ && !custody_->idle())) return wake;
  halting_ = false;
  service_.reset();
  if (custody_) custody_->results().Reopen();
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
         absl::UnavailableError(absl::StrCat("the server on ", node(), " was stopped")));
  return absl::InfiniteFuture();
}

}  // namespace banyan
