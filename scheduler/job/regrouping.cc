#include "scheduler/job/regrouping.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "model/model_proto.h"
#include "net/control/registration.h"
#include "scheduler/job/assignment.h"

namespace banyan::scheduler {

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
  AbortMove(absl::AbortedError("members have come back from a newer membership"));
  stage_ = Stage::kNotBegun;
  awaited_.clear();
  waiting_since_.reset();
  findings_ = {};
  shards_whole_ = winding_down_ = false;
  departures_.ForgetRecalled();
  checkpoint_.clear();
  trees_.Drop();
  saves_.Abandon();
  hop_failures_.Clear();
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
    message.position().declared() ? from.Declare() : from.Undeclare();
  } else if ((stage_ == Stage::kLoading || stage_ == Stage::kMoving) && message.has_loaded() &&
             message.loaded().position().epoch() == job_.epoch) {
    const proto::Position& position = from.position.emplace(message.loaded().position());
    const std::string& path = message.loaded().checkpoint();
    loaded_.push_back(path.empty() ? std::nullopt : std::optional(position.rounds()));
    if (stage_ == Stage::kLoading) checkpoint_ = path;
  } else if ((stage_ < Stage::kAnnouncing && stage_ != Stage::kPreparing &&
              stage_ != Stage::kClaiming) ||
             !message.has_ready() || message.ready() != job_.epoch) {
    return;
  }
  awaited_.erase(from.id);
}

void Regrouping::Rewind(Peer& worker, std::string_view why) {
  worker.Undeclare();
  worker.position.reset();
  worker.registration.clear_rejoin_state();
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

// Takes the next step, once all members have answered in the present stage.
absl::Status Regrouping::Step(absl::Time now) {
  if (stage_ == Stage::kLoading) return OnAllLoaded(now);
  if (stage_ == Stage::kAnnouncing) return Copy();
  if (stage_ == Stage::kClaiming) {
    Load(UINT64_MAX);
  } else if (stage_ == Stage::kPreparing || stage_ == Stage::kMoving) {
    ContinueMove(now);
  } else if (stage_ == Stage::kCopying) {
    stage_ = Stage::kRunning;
    hop_failures_.OnLaunched(now);
    const absl::Status status = trees_.Launch();
    resharding_.OnRunning();
    if (!absl::IsUnavailable(status)) return status;
    Request();
  } else if (stage_ == Stage::kDue || again_) {
    Halt(now);
  } else if (!HaltTheRest()) {
    return OnAllHalted(now);
  }
  return absl::OkStatus();
}

// A member that answers and is then left out must not be mistaken for one of the new membership. So
// after every loss the epoch rises again.
void Regrouping::Halt(absl::Time now) {
  stage_ = Stage::kHalting;
  again_ = false;
  awaited_.clear();
  ++job_.epoch;
  trees_.Drop();
  trees_.plan().PingRelays(now);
  HaltTheRest();
}

bool Regrouping::HaltTheRest() {
  const Roster& roster = job_.roster;
  for (const PeerPtr& peer : roster.All()) {
    if (peer->role() == proto::ROLE_WORKER && !peer->declared()) continue;
    if (peer->position && peer->position->epoch() == job_.epoch) continue;
    proto::SchedulerMessage message;
    message.mutable_halt()->set_epoch(job_.epoch);
    message.mutable_halt()->set_deserted(!departures_.Excused().empty());
    message.mutable_halt()->set_doubted(doubted_);
    if (const std::optional<uint32_t> shard = Roster::AssignedShard(*peer, roster.shards))
      message.mutable_halt()->set_since(roster.shards[*shard].since());
    const std::optional<uint32_t> followed = Roster::AssignedShard(*peer, roster.standbys);
    message.mutable_halt()->set_orphaned(followed &&
                                         roster.Holder(roster.shards[*followed]) == nullptr);
    Await(peer, std::move(message));
  }
  return !awaited_.empty();
}

absl::Status Regrouping::OnAllHalted(absl::Time now) {
  BANYAN_ASSIGN_OR_RETURN(const std::optional<absl::Time> later, hop_failures_.Judge(now));
  if (wake_ = later.value_or(hop_failures_.retry_at()); wake_ > now) return absl::OkStatus();
  if (wake_ = trees_.AwaitProbes(now); wake_ > now) return absl::OkStatus();
  wake_ = absl::InfiniteFuture();
  ReviseRoster(now);
  if (again_) return absl::OkStatus();

  HaltedJob halted{.roster = job_.roster,
                   .membership = job_.membership,
                   .workers = HaltedWorkers::Of(job_.roster),
                   .findings = findings_,
                   .last_arrival = arrived_at_,
                   .peer_timeout = job_.cluster.peer_timeout()};
  halted.resumption = FindResumption(job_.roster, halted.workers, findings_.reloaded);
  shards_whole_ = halted.resumption.has_value();
  if (halted.resumption) departures_.Recall(halted.resumption->round);
  halted.some_have_left = departures_.any();
  halted.excused = departures_.Excused().size();
  halted.findings = findings_ = Observe(halted, job_.seeded, now);
  return Take(Decide(halted, now), halted, now);
}

void Regrouping::ReviseRoster(absl::Time now) {
  Roster& roster = job_.roster;
  if (roster.shards.empty()) roster.shards.resize(roster.options().shards());
  roster.standbys.resize(roster.shards.size());
  findings_.taken_over |= TakeOver(job_);
  if (const PeerPtr aside = exclusions_.Review(now)) {
    Rewind(*aside, "no data reaches this worker, so the job has gone on without it");
    // The worker has answered this halt, and must not pass for a member of the next membership.
    return Request();
  }
  for (const auto& [rank, worker] : roster.workers()) {
    // A worker that was detached when the job went back to a checkpoint must start over.
    const std::optional<proto::Position>& position = worker->position;
    if (worker->declared() && position && !position->veteran() && position->loaded_in() != 0 &&
        position->loaded_in() != job_.loaded_in)
      Rewind(*worker, kWentBack);
  }
  if (const auto positions = HaltedWorkers::Of(roster).positions; !positions.empty())
    job_.rounds = std::ranges::min(positions, {}, &proto::Position::rounds)->rounds();
  departures_.DismissLeavers();
}

absl::Status Regrouping::Take(const NextStep& step, const HaltedJob& halted, absl::Time now) {
  if (const auto* fail = std::get_if<next::Fail>(&step)) return fail->cause;
  if (const auto* load = std::get_if<next::LoadShards>(&step))
    return ReplaceShards(*load, halted.workers.ready, now);
  if (const auto* rewind = std::get_if<next::RewindWorkers>(&step)) {
    job_.Log(rewind->reason);
    for (const auto& [rank, worker] : job_.roster.workers()) {
      if (halted.workers.veterans.Contains(rank)) Rewind(*worker, rewind->reason);
    }
    return absl::OkStatus();
  }
  if (const std::optional<Resumption>& resumption = halted.resumption) {
    job_.rounds = resumption->round;
    job_.seeded = resumption->seeded;
    saves_.OnProgress();
    if (const auto* resume = std::get_if<next::Resume>(&step)) {
      winding_down_ = resume->winding_down;
      return BeginMove(halted.workers, *resumption) ? absl::OkStatus()
                                                    : Announce(halted.workers, *resumption, now);
    }
  }
  return Wait(std::get<next::Wait>(step), now);
}

bool Regrouping::BeginMove(const HaltedWorkers& workers, const Resumption& resumption) {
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
    findings_.taken_over = true;
    stage_ = Stage::kHalting;
    return;
  }
  absl::StatusOr<Resharding::Orders> orders = resharding_.Scatter();
  if (!orders.ok()) return AbortMove(orders.status());
  stage_ = Stage::kMoving;
  for (const PeerPtr& server : resharding_.Gatherers()) awaited_[server->id] = server;
  for (auto& [server, order] : *orders) job_.Send(*server, std::move(order));
}

absl::Status Regrouping::ReplaceShards(const next::LoadShards& step, const net::IndexSet& ranks,
                                       absl::Time now) {
  if (!AssignShards(job_)) return Wait({step.loss + ", and no server has taken its place"}, now);
  if (job_.has_membership()) {
    shares_.assign(job_.membership.shares().begin(), job_.membership.shares().end());
  } else {
    BANYAN_ASSIGN_OR_RETURN(shares_, trees_.Plan(ranks, job_.roster.shards, {}));
  }
  if (step.afresh && std::exchange(findings_.had_state, false))
    job_.Log(step.loss + ", and with no checkpoint the new workers start afresh");
  saves_.Abandon();
  findings_.reloaded = true;
  doubted_ = false;
  job_.loaded_in = job_.epoch;
  for (const auto& [rank, worker] : job_.roster.workers()) {
    if (worker->detached()) Rewind(*worker, kWentBack);
  }
  const PeerPtr lead = job_.roster.Holder(job_.roster.shards.front());
  if (!lead->registration.has_checkpoints()) {
    Load(UINT64_MAX);
    return absl::OkStatus();
  }
  stage_ = Stage::kClaiming;
  wake_ = absl::InfiniteFuture();
  proto::SchedulerMessage message;
  message.mutable_claim()->set_epoch(job_.epoch);
  message.mutable_claim()->set_job(static_cast<uint64_t>(job_.id));
  message.mutable_claim()->set_again(job_.has_membership());
  Await(lead, std::move(message));
  return absl::OkStatus();
}

void Regrouping::Load(uint64_t below) {
  stage_ = Stage::kLoading;
  wake_ = absl::InfiniteFuture();
  loaded_.clear();
  proto::SchedulerMessage message;
  proto::Load& load = *message.mutable_load();
  load.set_epoch(job_.epoch);
  if (job_.model) model::ToProto(*job_.model, *load.mutable_model());
  load.mutable_shares()->Assign(shares_.begin(), shares_.end());
  load.set_below(below);
  load.set_job(static_cast<uint64_t>(job_.id));
  load.set_again(job_.has_membership());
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
  const std::optional<Resumption> resumption = FindResumption(job_.roster, {}, findings_.reloaded);
  if (!resumption || (!resumption->seeded && findings_.had_state && job_.has_membership())) {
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

absl::Status Regrouping::Announce(const HaltedWorkers& workers, const Resumption& resumption,
                                  absl::Time now) {
  Roster& roster = job_.roster;
  const net::IndexSet& ranks = resumption.repair ? workers.veterans : workers.ready;
  if (job_.has_membership())
    shares_.assign(job_.membership.shares().begin(), job_.membership.shares().end());
  if (absl::Status planned = trees_.Plan(ranks, roster.shards, shares_).status(); !planned.ok()) {
    if (!job_.has_membership() || absl::IsInvalidArgument(planned)) return planned;
    return Wait({std::string(planned.message()), now + job_.cluster.peer_timeout() / 10}, now);
  }
  const bool between_rounds = resumption.terms.empty();
  new_standbys_ = between_rounds ? AssignStandbys(job_, now) : std::vector<uint32_t>();

  const uint32_t stripes =
      workers.veterans.empty() ? trees_.ChooseStripes() : net::StripesOf(job_.membership).count;
  proto::Membership& membership = job_.membership = {};
  membership.set_stripes(stripes);
  membership.set_deserted(departures_.any() && ranks.size() < roster.options().workers());
  membership.set_job(static_cast<uint64_t>(job_.id));
  membership.set_attempt(roster.terms().attempt());
  membership.set_launch(roster.terms().launch());
  membership.set_epoch(job_.epoch);
  membership.set_author(job_.author);
  membership.set_loaded_in(job_.loaded_in);
  membership.set_checkpoint(std::exchange(checkpoint_, {}));
  *membership.mutable_options() = roster.terms().options();
  membership.set_timeout_ms(roster.terms().timeout_ms());
  membership.mutable_shares()->Assign(shares_.begin(), shares_.end());
  membership.set_ranks(ranks.Encoded());
  membership.set_detached(roster.detached().Encoded());
  membership.mutable_shards()->Assign(roster.shards.begin(), roster.shards.end());
  membership.mutable_standbys()->Assign(roster.standbys.begin(), roster.standbys.end());
  membership.set_checkpoints(roster.Holder(roster.shards.front())->registration.has_checkpoints());
  membership.set_round(resumption.round);
  membership.set_repair(resumption.repair);
  membership.set_terms(resumption.terms);
  membership.set_settled(resumption.settled.Encoded());
  membership.set_has_veterans(!workers.veterans.empty());
  if (membership.has_veterans())
    membership.set_newcomers(ranks.Without(workers.veterans).Encoded());
  if (!resumption.seeded) membership.set_seed_rank(ranks.front());
  if (ranks != workers.veterans || resumption.owes_catch_up || findings_.reloaded ||
      findings_.taken_over || !new_standbys_.empty()) {
    membership.set_catch_up_before(resumption.round + (resumption.repair ? 1 : 0));
  }
  if (memberships_++ > 0 || resumption.round > 0) {
    job_.Log(absl::StrCat(resumption.repair ? "repairing" : "going on from", " round ",
                          resumption.round, " with ", ranks.Describe("rank")));
  }

  stage_ = Stage::kAnnouncing;
  wake_ = absl::InfiniteFuture();
  findings_ = {};
  doubted_ = false;
  if (!roster.options().may_skip_workers()) departures_.ForgetRecalled();
  waiting_since_.reset();
  for (const PeerPtr& peer : roster.All()) {
    if (peer->role() == proto::ROLE_WORKER && !ranks.Contains(peer->rank())) continue;
    awaited_[peer->id] = peer;
    SendMembership(*peer);
  }
  return absl::OkStatus();
}

void Regrouping::SendMembership(const Peer& peer) const {
  proto::SchedulerMessage message;
  *message.mutable_start()->mutable_membership() = job_.membership;
  if (peer.role() == proto::ROLE_SHARD && job_.model)
    model::ToProto(*job_.model, *message.mutable_start()->mutable_model());
  job_.Send(peer, std::move(message));
}

absl::Status Regrouping::Copy() {
  stage_ = Stage::kCopying;
  for (const uint32_t shard : new_standbys_) {
    proto::SchedulerMessage message;
    message.mutable_follow()->set_epoch(job_.epoch);
    absl::StatusOr<std::string> opening =
        trees_.SignStream({{job_.id, net::Purpose::kReplication}, job_.epoch, shard},
                          *job_.roster.Holder(job_.roster.standbys[shard]));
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
  return !pinned() && LacksStandby(job_.roster, now);
}

absl::Status Regrouping::Wait(const next::Wait& step, absl::Time now) {
  const std::string& reason = step.reason;
  stage_ = Stage::kWaiting;
  if (std::exchange(reason_, reason) != reason && job_.has_membership())
    job_.Log("waiting: " + reason);
  waiting_since_ = waiting_since_.value_or(now);
  const absl::Duration timeout = job_.roster.timeout();
  // A checkpoint that is being written may be the last chance to keep the job's work.
  const absl::Time deadline = *waiting_since_ + (saves_.busy() ? 2 : 1) * timeout;
  if (now >= deadline)
    return absl::DeadlineExceededError(
        absl::StrCat(reason, "; gave up after ", absl::FormatDuration(timeout)));
  wake_ = std::min({step.until, deadline, now + timeout});
  return absl::OkStatus();
}

bool Regrouping::is_prompt() const {
  return (stage_ == Stage::kHalting || stage_ == Stage::kAnnouncing) &&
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

}  // namespace banyan::scheduler
