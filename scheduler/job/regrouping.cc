#include "scheduler/job/regrouping.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "model/model_proto.h"
#include "net/control/registration.h"
#include "scheduler/job/seating.h"

namespace banyan {
namespace {

constexpr std::string_view kWentBack =
    "a shard was lost, and the job has gone back to a checkpoint";

}  // namespace

void Regrouping::AbortMove(const absl::Status& cause) {
  if (!resharding_.moving()) return;
  resharding_.Fail(cause);
  stage_ = Stage::kDue;
}

void Regrouping::Request() {
  AbortMove(absl::AbortedError("a member came or went meanwhile"));
  if (stage_ == Stage::kHalting) {
    again_ = true;
  } else {
    stage_ = Stage::kDue;
  }
}

void Regrouping::Reset() {
  AbortMove(absl::AbortedError("members have come back from a newer charter"));
  stage_ = Stage::kNotBegun;
  awaited_.clear();
  waiting_since_.reset();
  shard_lost_at_.reset();
  reloaded_ = taken_over_ = had_state_ = new_crew_ = shards_whole_ = deserted_ = false;
  checkpoint_.clear();
  trees_.Drop();
  saves_.Abandon();
  troubles_.Clear();
}

void Regrouping::OnArrival(absl::Time now) {
  arrived_at_ = now;
  if (stage_ == Stage::kWaiting) stage_ = Stage::kHalting;
}

void Regrouping::Await(const PeerPtr& peer, proto::SchedulerMessage message) {
  awaited_[peer->id] = peer;
  job_.Send(*peer, std::move(message));
}

void Regrouping::OnAnswer(Peer& from, const proto::ClientMessage& message) {
  if (!awaited_.contains(from.id)) return;
  if (stage_ == Stage::kHalting && message.has_position() &&
      message.position().epoch() == job_.epoch) {
    from.position = message.position();
    from.declared = message.position().declared();
  } else if ((stage_ == Stage::kLoading || stage_ == Stage::kMoving) && message.has_loaded() &&
             message.loaded().position().epoch() == job_.epoch) {
    const proto::Position& position = from.position.emplace(message.loaded().position());
    const std::string& path = message.loaded().checkpoint();
    loaded_.push_back(path.empty() ? std::nullopt : std::optional(position.rounds()));
    if (stage_ == Stage::kLoading) checkpoint_ = path;
  } else if ((stage_ < Stage::kChartering && stage_ != Stage::kPreparing &&
              stage_ != Stage::kClaiming) ||
             !message.has_ready() || message.ready() != job_.epoch) {
    return;
  }
  awaited_.erase(from.id);
}

void Regrouping::Rewind(Peer& worker, std::string_view why) {
  worker.declared = false;
  worker.position.reset();
  worker.registration.clear_standing();
  proto::SchedulerMessage message;
  message.set_rewind(why);
  job_.Send(worker, std::move(message));
}

absl::StatusOr<absl::Time> Regrouping::Advance(absl::Time now) {
  if (stage_ == Stage::kWaiting && now >= wake_) stage_ = Stage::kHalting;
  while (stage_ != Stage::kWaiting) {
    wake_ = absl::InfiniteFuture();
    const bool awaits = stage_ != Stage::kDue && !awaited_.empty();
    if (stage_ == Stage::kNotBegun || stage_ == Stage::kRunning || awaits) break;
    BANYAN_RETURN_IF_ERROR(Step(now));
    if (wake_ != absl::InfiniteFuture()) break;
  }
  return wake_;
}

// All have answered in the present stage.
absl::Status Regrouping::Step(absl::Time now) {
  if (stage_ == Stage::kLoading) return OnAllLoaded(now);
  if (stage_ == Stage::kChartering) return Copy();
  if (stage_ == Stage::kClaiming) {
    Load(UINT64_MAX);
  } else if (stage_ == Stage::kPreparing || stage_ == Stage::kMoving) {
    ContinueMove(now);
  } else if (stage_ == Stage::kCopying) {
    stage_ = Stage::kRunning;
    troubles_.OnLaunched(now);
    const absl::Status status = trees_.Launch();
    resharding_.OnRunning();
    if (!absl::IsUnavailable(status)) return status;
    Request();
  } else if (stage_ == Stage::kDue || again_) {
    Halt(now);
  } else if (!HaltTheRest()) {
    return Decide(now);
  }
  return absl::OkStatus();
}

// A member that answers and is then left out must not pass for one of the charter's. So after every
// loss the epoch rises again.
void Regrouping::Halt(absl::Time now) {
  stage_ = Stage::kHalting;
  again_ = false;
  awaited_.clear();
  ++job_.epoch;
  trees_.Drop();
  troubles_.ProbeRelays(now);
  HaltTheRest();
}

bool Regrouping::HaltTheRest() {
  const Roster& roster = job_.roster;
  for (const PeerPtr& peer : roster.All()) {
    if (peer->role() == proto::ROLE_WORKER && !peer->declared) continue;
    if (peer->position && peer->position->epoch() == job_.epoch) continue;
    proto::SchedulerMessage message;
    message.mutable_halt()->set_epoch(job_.epoch);
    message.mutable_halt()->set_deserted(!Excused().empty());
    message.mutable_halt()->set_doubted(doubted_);
    if (const std::optional<uint32_t> shard = Roster::SeatOf(*peer, roster.shards))
      message.mutable_halt()->set_since(roster.shards[*shard].since());
    const std::optional<uint32_t> followed = Roster::SeatOf(*peer, roster.standbys);
    message.mutable_halt()->set_orphaned(followed &&
                                         roster.Holder(roster.shards[*followed]) == nullptr);
    Await(peer, std::move(message));
  }
  return !awaited_.empty();
}

Regrouping::Workers Regrouping::CountWorkers() const {
  Workers workers;
  for (const auto& [rank, worker] : job_.roster.workers()) {
    if (worker->detached || worker->unreachable.aside) continue;
    (worker->declared ? workers.ready : workers.undeclared).Add(IndexSet::Of(rank));
    if (!worker->declared || !worker->position || !worker->position->veteran()) continue;
    workers.veterans.Add(IndexSet::Of(rank));
    workers.positions.push_back(&*worker->position);
  }
  return workers;
}

std::optional<Resumption> Regrouping::FindResumption(const Workers& workers) const {
  std::vector<const proto::Position*> shards;
  for (const proto::Seat& seat : job_.roster.shards) {
    if (!IsHeld(job_.roster, seat)) return std::nullopt;
    if (const std::optional<proto::Position>& position = job_.roster.Holder(seat)->position)
      shards.push_back(&*position);
  }
  return Resumption::Find(shards, workers.positions, reloaded_);
}

absl::Status Regrouping::Decide(absl::Time now) {
  BANYAN_ASSIGN_OR_RETURN(const std::optional<absl::Time> later, troubles_.Judge(now));
  if (wake_ = later.value_or(troubles_.retry_at()); wake_ > now) return absl::OkStatus();
  wake_ = absl::InfiniteFuture();

  Roster& roster = job_.roster;
  if (roster.shards.empty()) roster.shards.resize(roster.options().shards());
  roster.standbys.resize(roster.shards.size());
  taken_over_ |= TakeOver(job_);
  if (const PeerPtr aside = exclusions_.Review(now)) {
    Rewind(*aside, "no data reaches this worker, so the job has gone on without it");
    // It has answered this halt, and must not pass for a member of the next charter.
    Request();
  }
  if (again_) return absl::OkStatus();
  for (const auto& [rank, worker] : roster.workers()) {
    // This one was detached when the job went back.
    const std::optional<proto::Position>& position = worker->position;
    if (worker->declared && position && !position->veteran() && position->loaded_in() != 0 &&
        position->loaded_in() != job_.loaded_in)
      Rewind(*worker, kWentBack);
  }
  Workers workers = CountWorkers();
  if (!workers.positions.empty()) {
    job_.rounds = std::ranges::min(workers.positions, {}, &proto::Position::rounds)->rounds();
  }
  on_halted_();
  workers = CountWorkers();
  std::optional<Resumption> resumption = FindResumption(workers);
  shards_whole_ = resumption.has_value();
  if (!resumption) return MendShards(workers, now);
  shard_lost_at_.reset();

  deserted_ = std::ranges::any_of(roster.servers(), [](const PeerPtr& server) {
    return server->position && server->position->deserted();
  });
  deserted_ |= job_.charter.deserted() && job_.charter.round() == resumption->round &&
               job_.charter.attempt() == roster.terms().attempt();
  std::string lack = DescribeLack(workers, now);
  winding_down_ = !lack.empty() && MayWindDown(workers, *resumption);
  if (winding_down_) lack.clear();
  if (const std::string why = WhyRewind(workers, *resumption, lack.empty()); !why.empty()) {
    job_.Log(why);
    for (const auto& [rank, worker] : roster.workers()) {
      if (workers.veterans.Contains(rank)) Rewind(*worker, why);
    }
    return absl::OkStatus();
  }
  job_.rounds = resumption->round;
  job_.seeded = resumption->seeded;
  saves_.OnProgress();
  if (!lack.empty()) return Wait(lack, now);
  return BeginMove(workers, *resumption) ? absl::OkStatus() : Charter(workers, *resumption, now);
}

bool Regrouping::MayWindDown(const Workers& workers, const Resumption& resumption) const {
  const proto::JobOptions& options = job_.roster.options();
  return HaveSomeLeft() && !round_wanted_ && !CallsRoll(options) && resumption.seeded &&
         resumption.terms.empty() && workers.undeclared.empty() && !workers.ready.empty() &&
         workers.ready.size() < LeastWorkers(options);
}

void Regrouping::OnRoundWanted() {
  round_wanted_ = true;
  Request();
}

std::string Regrouping::WhyRewind(const Workers& workers, const Resumption& resumption,
                                  bool enough) const {
  if (workers.veterans.empty()) return "";
  if (!resumption.fits_veterans) return std::string(kWentBack);
  // Until there are enough workers, those that are missing may come back as they were.
  if (!enough) return "";
  if (const IndexSet lost = resumption.needed.Without(workers.veterans); !lost.empty())
    return absl::StrCat(lost.Describe("rank"), " dropped out of a broadcast or a store");
  const proto::JobOptions& options = job_.roster.options();
  const IndexSet lost = IndexSet::Range(0, options.workers()).Without(workers.veterans);
  if (!resumption.unsummed || lost.empty() || CallsRoll(options) ||
      LeastWorkers(options) < options.workers())
    return "";
  return absl::StrCat(lost.Describe("rank"), " dropped out of round ", resumption.round,
                      ", which starts over so that its means are of all workers");
}

bool Regrouping::BeginMove(const Workers& workers, const Resumption& resumption) {
  if (!resharding_.wanted() || !resumption.terms.empty() || !resumption.seeded || saves_.busy())
    return false;
  absl::StatusOr<Resharding::Orders> orders = resharding_.Gather(workers.ready);
  if (!orders.ok()) {
    resharding_.Fail(orders.status());
    return false;
  }
  stage_ = Stage::kPreparing;
  for (auto& [server, order] : *orders) Await(server, std::move(order));
  return true;
}

void Regrouping::ContinueMove(absl::Time now) {
  if (stage_ == Stage::kMoving) {
    resharding_.Commit(now);
    taken_over_ = true;
    stage_ = Stage::kHalting;
    return;
  }
  absl::StatusOr<Resharding::Orders> orders = resharding_.Scatter();
  if (!orders.ok()) return AbortMove(orders.status());
  stage_ = Stage::kMoving;
  for (const PeerPtr& server : resharding_.Gatherers()) awaited_[server->id] = server;
  for (auto& [server, order] : *orders) job_.Send(*server, std::move(order));
}

IndexSet Regrouping::Excused() const {
  const Roster& roster = job_.roster;
  if (!CallsRoll(roster.options())) return {};
  IndexSet ranks = roster.left();
  // They left under an earlier scheduler.
  if (deserted_) ranks.Add(roster.UnheardOf());
  return ranks;
}

std::string Regrouping::DescribeLack(const Workers& workers, absl::Time now) {
  const Roster& roster = job_.roster;
  const uint32_t all = roster.options().workers();
  const uint32_t least = LeastWorkers(roster.options());
  const uint32_t left = roster.leavers().size();
  // Where too many have left for another round, the rest may still end the one that they are in.
  const uint32_t excused = std::max(all - left < least ? left : 0, Excused().size());
  const uint32_t counted = workers.ready.size() + excused;
  const bool lacking = workers.ready.empty() || counted < least;
  if (!workers.undeclared.empty() && (lacking || workers.veterans.empty()))
    return "no declaration yet from " + roster.Describe(workers.undeclared);
  if (const IndexSet detached = roster.detached(); lacking && !detached.empty())
    return roster.Describe(detached) + " fell behind, and must come back";
  if (lacking) return roster.DescribeLostWorkers();
  // Workers that start together should take their first step together.
  const absl::Time gathered_at = arrived_at_ + GatheringTime(job_.cluster.peer_timeout);
  if (!workers.veterans.empty() || !job_.chartered() ||
      workers.ready.size() + roster.detached().size() + std::max(left, excused) == all ||
      now >= gathered_at)
    return "";
  wake_ = gathered_at;
  return roster.DescribeLostWorkers();
}

absl::Status Regrouping::MendShards(const Workers& workers, absl::Time now) {
  const Roster& roster = job_.roster;
  const auto is_held = [&](const proto::Seat& seat) { return IsHeld(roster, seat); };
  const std::string loss = roster.DescribeLostShard(
      std::ranges::find_if_not(roster.shards, is_held) - roster.shards.begin());
  had_state_ |= !workers.veterans.empty() || job_.seeded ||
                (job_.chartered() && !job_.charter.has_seed_rank()) ||
                std::ranges::any_of(roster.servers(), [](const PeerPtr& server) {
                  return server->position && server->position->seeded();
                });
  const bool afresh = new_crew_ && workers.veterans.empty() && !job_.charter.checkpoints();
  if (job_.chartered() && had_state_ && !reloaded_) {
    bool all_may_return = true;
    for (uint32_t shard = 0; shard < roster.shards.size(); ++shard)
      all_may_return &= is_held(roster.shards[shard]) || roster.MayReturn(shard);
    // Where the workers are silent too, the job may be suspended, and nobody is kept waiting.
    if (all_may_return && roster.workers().empty()) {
      shard_lost_at_.reset();
      return Wait(loss, now);
    }
    // One that has only lost its connection to the scheduler is back at once.
    shard_lost_at_ = shard_lost_at_.value_or(now);
    const absl::Time given_up_at =
        *shard_lost_at_ + std::min(job_.cluster.peer_timeout / 10, absl::Seconds(1));
    if (now < given_up_at) {
      wake_ = given_up_at;
      return Wait(loss, now);
    }
    if (!job_.charter.checkpoints() && !afresh) {
      const std::string why = loss + ", and has neither a standby nor a --checkpoint-dir";
      return all_may_return ? Wait(why, now) : absl::UnavailableError(why);
    }
  }
  if (job_.chartered()) {
    shares_.assign(job_.charter.shares().begin(), job_.charter.shares().end());
  } else if (std::string lack = DescribeLack(workers, now); !lack.empty()) {
    return Wait(lack, now);
  }
  if (!FillSeats(job_)) return Wait(loss + ", and no server has taken its place", now);
  if (!job_.chartered()) {
    BANYAN_ASSIGN_OR_RETURN(shares_, trees_.Plan(workers.ready, roster.shards, {}));
  }
  if (afresh && std::exchange(had_state_, false))
    job_.Log(loss + ", and with no checkpoint the new workers start afresh");
  saves_.Abandon();
  reloaded_ = true;
  BeginLoad();
  return absl::OkStatus();
}

void Regrouping::BeginLoad() {
  doubted_ = false;
  job_.loaded_in = job_.epoch;
  for (const auto& [rank, worker] : job_.roster.workers()) {
    if (worker->detached) Rewind(*worker, kWentBack);
  }
  const PeerPtr lead = job_.roster.Holder(job_.roster.shards.front());
  if (!lead->registration.has_checkpoints()) return Load(UINT64_MAX);
  stage_ = Stage::kClaiming;
  wake_ = absl::InfiniteFuture();
  proto::SchedulerMessage message;
  message.mutable_claim()->set_epoch(job_.epoch);
  message.mutable_claim()->set_job(static_cast<uint64_t>(job_.id));
  message.mutable_claim()->set_again(job_.chartered());
  Await(lead, std::move(message));
}

void Regrouping::Load(uint64_t below) {
  stage_ = Stage::kLoading;
  wake_ = absl::InfiniteFuture();
  loaded_.clear();
  proto::SchedulerMessage message;
  proto::Load& load = *message.mutable_load();
  load.set_epoch(job_.epoch);
  if (job_.model) ToProto(*job_.model, *load.mutable_model());
  load.mutable_shares()->Assign(shares_.begin(), shares_.end());
  load.set_below(below);
  load.set_job(static_cast<uint64_t>(job_.id));
  load.set_again(job_.chartered());
  for (uint32_t shard = 0; shard < job_.roster.shards.size(); ++shard) {
    load.set_shard(shard);
    Await(job_.roster.Holder(job_.roster.shards[shard]), message);
  }
}

// Each shard reads only its own part, so one may find damage where the others find none.
absl::Status Regrouping::OnAllLoaded(absl::Time now) {
  const auto [oldest, newest] = std::ranges::minmax(loaded_);
  if (oldest != newest) {
    if (!oldest)
      return absl::FailedPreconditionError(
          "only some shards see a checkpoint; --checkpoint-dir must be one folder that all servers "
          "share");
    Load(*oldest + 1);
    return absl::OkStatus();
  }
  const std::optional<Resumption> resumption = FindResumption({});
  if (!resumption || (!resumption->seeded && had_state_ && job_.chartered())) {
    return absl::UnavailableError("a shard was lost before the first checkpoint was written");
  }
  if (oldest) {
    job_.Log(absl::StrCat("going on from the checkpoint of ", Counted(*oldest, "round"), ", ",
                          Printable(checkpoint_)));
  }
  saves_.OnLoaded(oldest, now);
  stage_ = Stage::kHalting;
  return absl::OkStatus();
}

absl::Status Regrouping::Charter(const Workers& workers, const Resumption& resumption,
                                 absl::Time now) {
  Roster& roster = job_.roster;
  const IndexSet& ranks = resumption.repair ? workers.veterans : workers.ready;
  if (job_.chartered()) shares_.assign(job_.charter.shares().begin(), job_.charter.shares().end());
  if (absl::Status planned = trees_.Plan(ranks, roster.shards, shares_).status(); !planned.ok()) {
    if (!job_.chartered() || absl::IsInvalidArgument(planned)) return planned;
    wake_ = now + job_.cluster.peer_timeout / 10;
    return Wait(std::string(planned.message()), now);
  }
  const bool between_rounds = resumption.terms.empty();
  new_standbys_ =
      between_rounds && now >= standby_after_ ? SeatStandbys(job_, now) : std::vector<uint32_t>();
  // One that cannot be reached must not keep the job from running.
  if (!new_standbys_.empty()) standby_after_ = now + job_.cluster.peer_timeout / 2;

  proto::Charter& charter = job_.charter = {};
  charter.set_deserted(HaveSomeLeft() && ranks.size() < roster.options().workers());
  charter.set_job(static_cast<uint64_t>(job_.id));
  charter.set_attempt(roster.terms().attempt());
  charter.set_launch(roster.terms().launch());
  charter.set_epoch(job_.epoch);
  charter.set_author(job_.author);
  charter.set_loaded_in(job_.loaded_in);
  charter.set_checkpoint(std::exchange(checkpoint_, {}));
  *charter.mutable_options() = roster.options();
  charter.set_timeout_ms(roster.terms().timeout_ms());
  charter.mutable_shares()->Assign(shares_.begin(), shares_.end());
  charter.set_ranks(ranks.Encoded());
  charter.set_detached(roster.detached().Encoded());
  charter.mutable_shards()->Assign(roster.shards.begin(), roster.shards.end());
  charter.mutable_standbys()->Assign(roster.standbys.begin(), roster.standbys.end());
  charter.set_checkpoints(roster.Holder(roster.shards.front())->registration.has_checkpoints());
  charter.set_round(resumption.round);
  charter.set_repair(resumption.repair);
  charter.set_terms(resumption.terms);
  charter.set_settled(resumption.settled.Encoded());
  charter.set_has_veterans(!workers.veterans.empty());
  if (charter.has_veterans()) charter.set_newcomers(ranks.Without(workers.veterans).Encoded());
  if (!resumption.seeded) charter.set_seed_rank(ranks.front());
  if (ranks != workers.veterans || resumption.owes_catch_up || reloaded_ || taken_over_ ||
      !new_standbys_.empty()) {
    charter.set_catch_up_before(resumption.round + (resumption.repair ? 1 : 0));
  }
  if (charters_++ > 0 || resumption.round > 0) {
    job_.Log(absl::StrCat(resumption.repair ? "repairing" : "going on from", " round ",
                          resumption.round, " with ", ranks.Describe("rank")));
  }

  stage_ = Stage::kChartering;
  wake_ = absl::InfiniteFuture();
  reloaded_ = taken_over_ = had_state_ = new_crew_ = doubted_ = round_wanted_ = false;
  deserted_ &= CallsRoll(roster.options());
  waiting_since_.reset();
  for (const PeerPtr& peer : roster.All()) {
    if (peer->role() == proto::ROLE_WORKER && !ranks.Contains(peer->rank())) continue;
    awaited_[peer->id] = peer;
    SendCharter(*peer);
  }
  return absl::OkStatus();
}

void Regrouping::SendCharter(const Peer& peer) const {
  proto::SchedulerMessage message;
  *message.mutable_start()->mutable_charter() = job_.charter;
  if (peer.role() == proto::ROLE_SHARD && job_.model)
    ToProto(*job_.model, *message.mutable_start()->mutable_model());
  job_.Send(peer, std::move(message));
}

absl::Status Regrouping::Copy() {
  stage_ = Stage::kCopying;
  for (const uint32_t shard : new_standbys_) {
    proto::SchedulerMessage message;
    message.mutable_follow()->set_epoch(job_.epoch);
    absl::StatusOr<std::string> opening = trees_.SignStream(
        {MirrorOf(job_.id), job_.epoch, shard}, *job_.roster.Holder(job_.roster.standbys[shard]));
    if (!opening.ok()) {
      job_.Log(
          absl::StrCat("shard ", shard, " cannot reach its standby: ", opening.status().message()));
      Request();
      break;
    }
    message.mutable_follow()->set_opening(*std::move(opening));
    Await(job_.roster.Holder(job_.roster.shards[shard]), std::move(message));
  }
  return absl::OkStatus();
}

void Regrouping::SetAsideNewStandbys(absl::Time now) {
  const Roster& roster = job_.roster;
  for (const uint32_t shard : new_standbys_) {
    const PeerPtr source = roster.Holder(roster.shards[shard]);
    const PeerPtr standby = roster.Holder(roster.standbys[shard]);
    if (source && standby && awaited_.contains(source->id)) exclusions_.SetAside(*standby, now);
  }
}

bool Regrouping::WantsStandby(absl::Time now) const {
  return now >= standby_after_ && !pinned() && LacksStandby(job_.roster, now);
}

absl::Status Regrouping::Wait(const std::string& reason, absl::Time now) {
  stage_ = Stage::kWaiting;
  if (std::exchange(reason_, reason) != reason && job_.chartered()) job_.Log("waiting: " + reason);
  waiting_since_ = waiting_since_.value_or(now);
  const absl::Duration timeout = job_.roster.timeout();
  // A checkpoint that is being written may be the last chance to keep the job's work.
  const absl::Time deadline = *waiting_since_ + (saves_.busy() ? 2 : 1) * timeout;
  if (now >= deadline)
    return absl::DeadlineExceededError(
        absl::StrCat(reason, "; gave up after ", absl::FormatDuration(timeout)));
  wake_ = std::min({wake_, deadline, now + timeout});
  return absl::OkStatus();
}

bool Regrouping::is_prompt() const {
  return (stage_ == Stage::kHalting || stage_ == Stage::kChartering) &&
         std::ranges::none_of(awaited_,
                              [](const auto& each) { return each.second->owes_report(); });
}

std::string Regrouping::DescribeWait() const {
  if (stage_ == Stage::kWaiting) return reason_;
  if (stage_ == Stage::kRunning || awaited_.empty()) return "";
  const std::string who = job_.roster.Label(*awaited_.begin()->second);
  if (stage_ == Stage::kClaiming) return who + " is still claiming the checkpoint folder";
  if (stage_ == Stage::kLoading) return who + " is still loading its state";
  if (stage_ == Stage::kMoving) return who + " is still gathering its new state";
  return who + (stage_ == Stage::kCopying ? " is still copying its state to a standby"
                                          : " has stopped answering");
}

}  // namespace banyan
