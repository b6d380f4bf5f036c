#include "scheduler/job/job.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "model/chunk_schedule.h"
#include "model/model_proto.h"
#include "net/control/registration.h"
#include "net/wire/frame.h"
#include "net/wire/tree_part.h"

namespace banyan::scheduler {
namespace {

// An earlier scheduler may have halted members that have not come back, or sent them a plan.
constexpr uint64_t kEpochsUnheardOf = 100;

}  // namespace

Job::Job(Cluster& cluster, JobId id, std::string name, MemberId founder)
    : job_{cluster, id, std::move(name), static_cast<uint64_t>(founder)} {}

// Members that were frozen may have brought an old membership back, and the job may even have gone
// on from that. The history with more rounds then wins.
bool Job::IsNews(const proto::RejoinState& rejoin_state) const {
  const proto::Membership& membership = rejoin_state.membership();
  return membership.author() != job_.author && membership.epoch() > job_.recalled_epoch &&
         !failure_ && (!job_.has_own_membership() || rejoin_state.rounds() > job_.rounds);
}

absl::Status Job::Recall(const proto::RejoinState& rejoin_state, absl::Time now) {
  const proto::Membership& membership = rejoin_state.membership();
  const bool begun = regrouping_.stage() != Stage::kNotBegun;
  const bool news = IsNews(rejoin_state);
  if (news || !begun) {
    job_.epoch =
        std::max(job_.epoch, std::max(rejoin_state.epoch(), membership.epoch()) + kEpochsUnheardOf);
  }
  if (!news) return absl::OkStatus();

  proto::Registration terms;
  terms.set_attempt(membership.attempt());
  terms.set_launch(membership.launch());
  terms.set_timeout_ms(membership.timeout_ms());
  *terms.mutable_options() = membership.options();
  BANYAN_RETURN_IF_ERROR(net::ValidateWorker(terms).status());
  if (const int shards = membership.shards_size();
      shards == 0 || membership.standbys_size() != shards || membership.shares_size() != shards) {
    return net::ProtocolError("a membership lacks shards");
  }
  BANYAN_ASSIGN_OR_RETURN(job_.model, model::FromProto(rejoin_state.model()));
  Roster& roster = job_.roster;
  if (begun) {
    constexpr std::string_view kWhy = "members have come back that had gone further with the job";
    job_.Log(kWhy);
    regrouping_.Reset();
    for (const auto& [rank, worker] : roster.workers()) {
      if (job_.has_own_membership()) regrouping_.Rewind(*worker, kWhy);
    }
  }
  if (membership.attempt() > roster.terms().attempt()) {
    for (const PeerPtr& old : roster.ClearWorkers())
      job_.SendEnded(*old, Superseded(membership.attempt()));
  }
  if (membership.attempt() >= roster.terms().attempt()) roster.set_terms(std::move(terms));
  roster.shards.assign(membership.shards().begin(), membership.shards().end());
  roster.standbys.assign(membership.standbys().begin(), membership.standbys().end());
  job_.membership = membership;
  job_.recalled_epoch = membership.epoch();
  job_.loaded_in = membership.loaded_in();
  job_.rounds = membership.round();
  assembled_ = true;
  recalled_at_ = recalled_at_.value_or(now);
  return absl::OkStatus();
}

absl::Status Job::Superseded(uint32_t attempt) const {
  return absl::AbortedError(
      absl::StrCat("this attempt of job ", Quoted(name()), " was superseded by attempt ", attempt));
}

bool Job::IsUnrelated(const proto::Registration& worker) const {
  return job_.roster.IsOfOtherLaunch(worker) && !worker.inherits() &&
         job_.roster.workers().empty() && job_.has_membership();
}

bool Job::IsSupersededBy(const proto::Registration& worker) const {
  const Roster& roster = job_.roster;
  if (roster.IsRival(worker)) return false;
  if (IsUnrelated(worker)) return true;
  const bool follows = worker.attempt() > roster.terms().attempt() ||
                       (worker.attempt() == roster.terms().attempt() && roster.workers().empty() &&
                        !worker.has_rejoin_state());
  // Where an operator has changed the shards, a launcher may know either number.
  const uint32_t shards = net::JobOptions::Of(worker.options()).shards();
  return follows && !roster.shards.empty() && shards != roster.shards.size() &&
         shards != roster.options().shards();
}

void Job::DismissWorkers(const absl::Status& verdict) {
  for (const PeerPtr& old : job_.roster.ClearWorkers()) {
    job_.SendEnded(*old, verdict);
    regrouping_.Forget(*old);
  }
  departures_.OnWorkersDismissed();
  if (regrouping_.stage() != Stage::kNotBegun) regrouping_.Request();
}

void Job::GiveWayTo(const proto::Registration& worker) {
  const uint32_t attempt = worker.attempt();
  job_.replaced = IsUnrelated(worker);
  if (!keeps_checkpoints()) {
    return End(absl::AbortedError(job_.replaced
                                      ? "its workers are gone, and another launch has come"
                                      : absl::StrCat("it was superseded by attempt ", attempt)));
  }
  DismissWorkers(Superseded(attempt));
  proto::Registration terms = job_.roster.terms();
  terms.set_attempt(attempt);
  job_.roster.set_terms(std::move(terms));
  workers_gone_ = true;
}

absl::Status Job::Add(const PeerPtr& peer, absl::Time now) {
  BANYAN_RETURN_IF_ERROR(peer->role() == proto::ROLE_SHARD ? AddServer(peer) : AddWorker(peer));
  // The model may be large, and the job has its own copy.
  if (peer->registration.has_rejoin_state())
    peer->registration.mutable_rejoin_state()->clear_model();
  arrived_at_ = now;
  regrouping_.OnArrival(now);
  return absl::OkStatus();
}

absl::Status Job::AddServer(const PeerPtr& server) {
  Roster& roster = job_.roster;
  const bool others_keep = job_.has_membership()
                               ? keeps_checkpoints()
                               : (roster.servers().empty() ? server : roster.servers().front())
                                     ->registration.has_checkpoints();
  if (server->registration.has_checkpoints() != others_keep) {
    return absl::FailedPreconditionError(
        absl::StrCat("its other servers have ", others_keep ? "a" : "no",
                     " --checkpoint-dir, and this one has ", others_keep ? "none" : "one"));
  }
  if (roster.servers().size() >= kMaxServers) return LimitReached(kMaxServers, "servers");
  roster.AddServer(server);
  if (regrouping_.stage() >= Stage::kAnnouncing) regrouping_.SendMembership(*server);
  return absl::OkStatus();
}

absl::Status Job::AddWorker(const PeerPtr& worker) {
  Roster& roster = job_.roster;
  const uint32_t current = roster.terms().attempt();
  const uint32_t attempt = worker->registration.attempt();
  if (failure_) return *failure_;
  if (roster.IsRival(worker->registration)) {
    return absl::AlreadyExistsError(
        absl::StrCat("job ", Quoted(name()), " belongs to another launch, which is running on ",
                     roster.workers().begin()->second->node(),
                     "; give each launch a --job (BANYAN_JOB) and servers of its own"));
  }
  // Each launch counts its own attempts.
  const bool successor =
      roster.IsOfOtherLaunch(worker->registration) && !worker->registration.has_rejoin_state();
  if (attempt < current && !successor && (assembled_ || !roster.workers().empty())) {
    return absl::FailedPreconditionError(absl::StrCat(
        "attempt ", attempt, " of job ", Quoted(name()), " was superseded by attempt ", current));
  }
  if (attempt > current) {
    DismissWorkers(Superseded(attempt));
    if (!job_.has_membership()) job_.model.reset();
  } else if (regrouping_.stage() >= Stage::kAnnouncing &&
             roster.leavers().contains(worker->rank())) {
    regrouping_.Request();
  }
  BANYAN_RETURN_IF_ERROR(WithContext(roster.AddWorker(worker), "job " + Quoted(name())));
  if (roster.workers().size() == 1 && !worker->registration.has_rejoin_state())
    regrouping_.OnNewWorkers();
  // A shard may say that all have left before the last of them has found a new scheduler.
  workers_gone_ &= worker->registration.has_rejoin_state() &&
                   net::RanksOf(job_.membership).Contains(worker->rank());
  worker->registration.has_rejoin_state() ? worker->Declare() : worker->Undeclare();
  if (worker->declared() && !recalled_at_) CheckRejoinState(*worker);
  if (assembled_) job_.cluster.outlet.SendAssembled(worker->id);
  return absl::OkStatus();
}

void Job::CheckRejoinState(Peer& worker) {
  if (!worker.registration.has_rejoin_state()) return;
  const proto::RejoinState& rejoin_state = worker.registration.rejoin_state();
  const bool disowned =
      rejoin_state.membership().author() == job_.author && !job_.has_own_membership();
  if (disowned || rejoin_state.epoch() < job_.membership.epoch() ||
      !net::RanksOf(job_.membership).Contains(worker.rank())) {
    regrouping_.Rewind(worker, "the job has gone on without this worker");
  }
}

bool Job::may_skip_workers() const { return job_.roster.options().may_skip_workers(); }

bool Job::Has(const Peer& peer) const {
  if (peer.role() == proto::ROLE_SHARD)
    return std::ranges::count(job_.roster.servers(), &peer, &PeerPtr::get) > 0;
  const auto worker = job_.roster.workers().find(peer.rank());
  return worker != job_.roster.workers().end() && worker->second.get() == &peer;
}

absl::Status Job::OnMessage(const PeerPtr& from, const proto::ClientMessage& message,
                            absl::Time now) {
  if (outcome_ || !Has(*from)) return absl::OkStatus();
  const bool worker = from->role() == proto::ROLE_WORKER;
  const std::optional<uint32_t> shard = Roster::AssignedShard(*from, job_.roster.shards);
  if (message.has_failure()) {
    absl::Status failure = absl::AbortedError(message.failure().message());
    if (!worker && !shard) return failure;
    worker ? Fail(failure) : End(failure);
  } else if (!worker && message.has_unfit()) {
    return Invalid(message.unfit().message());
  } else if (worker && message.has_declaration()) {
    return OnDeclaration(*from, message.declaration(), now);
  } else if (worker && message.has_leave()) {
    departures_.OnLeave(*from, message.leave().rounds());
    regrouping_.OnArrival(now);
  } else if (message.has_leave()) {
    workers_gone_ = true;
    if (message.leave().saved() && Finished()) End(absl::OkStatus());
  } else if (worker && message.has_save()) {
    saves_.OnRequest(from, message.save().rounds());
  } else if (worker && message.has_fetch()) {
    stragglers_.OnFetch(*from, message.fetch());
  } else if (message.has_saved()) {
    saves_.OnSaved(*from, message.saved());
  } else if (!worker && message.has_drain()) {
    from->draining_since = from->draining_since.value_or(now);
  } else if (shard == 0 && regrouping_.stage() == Stage::kRunning) {
    OnLeadMessage(message, now);
  } else {
    regrouping_.OnAnswer(*from, message);
  }
  return absl::OkStatus();
}

absl::Status Job::OnDeclaration(Peer& worker, const proto::Model& declaration, absl::Time now) {
  const auto check = [&]() -> absl::Status {
    BANYAN_ASSIGN_OR_RETURN(model::Model model, model::FromProto(declaration));
    const uint32_t chunk_bytes = job_.roster.options().chunk_size();
    if (chunk_bytes != 0 && model.bytes() / chunk_bytes > model::kMaxChunks) {
      return Invalid("--chunk-size would cut the model into more than ", model::kMaxChunks,
                     " chunks");
    }
    if (job_.model) {
      return model::CompareDeclarations(
          job_.has_membership() ? "the job that is under way" : absl::StrCat("rank ", declarer_),
          *job_.model, absl::StrCat("rank ", worker.rank()), model);
    }
    job_.model = std::move(model);
    declarer_ = worker.rank();
    return absl::OkStatus();
  };
  const absl::Status status = check();
  if (!status.ok() && job_.has_membership()) {
    return absl::FailedPreconditionError(
        absl::StrCat("job ", Quoted(name()), ": ", status.message(),
                     "; for another model, stop its servers or give another --job"));
  }
  if (!status.ok()) End(status);
  worker.Declare();
  regrouping_.OnArrival(now);
  return absl::OkStatus();
}

void Job::OnLeadMessage(const proto::ClientMessage& message, absl::Time now) {
  trees_.OnLeadMessage(message, now);
  if (!message.has_release()) return;
  job_.rounds = std::max(job_.rounds, message.release().rounds());
  job_.seeded = true;
  proven_membership_ = regrouping_.count();
  saves_.OnProgress();
  hop_failures_.Clear();
}

void Job::OnBroken(const proto::Broken& broken, absl::Time now) {
  const Stage stage = regrouping_.stage();
  if (outcome_ || stage == Stage::kNotBegun || JobId{broken.job()} != id()) return;
  const auto purpose = static_cast<net::Purpose>(broken.purpose());
  if (purpose == net::Purpose::kReplication) {
    if (std::ranges::count(job_.roster.standbys, broken.epoch(), &proto::ShardAssignment::since) ==
        0)
      return;
    job_.Log(Printable(broken.cause()));
    if (stage == Stage::kCopying) regrouping_.SetAsideNewStandbys(now);
    return regrouping_.Request();
  }
  if (purpose == net::Purpose::kMove && broken.epoch() == job_.epoch)
    regrouping_.AbortMove(absl::AbortedError(broken.cause()));
  // A worker whose fetch has broken asks for the trees instead.
  if (purpose != net::Purpose::kRound) return;
  if (broken.lagging() > 0) return stragglers_.OnLagging(broken, now);
  // The first report of a fault starts a regrouping, and more count until the halt is over. Halt
  // raises the epoch, so those that come during it name the epoch before.
  const bool first = stage == Stage::kRunning && broken.epoch() == job_.epoch;
  if (!first && (stage > Stage::kHalting ||
                 broken.epoch() + (stage == Stage::kHalting ? 1 : 0) != job_.epoch))
    return;
  if (broken.deserted() && departures_.Deserted()) return Fail(departures_.Desertion());
  hop_failures_.OnBroken(broken, first, now);
  if (first) regrouping_.Request();
}

void Job::OnAdmission(const Admission& admission) {
  if (outcome_) return;
  if (const absl::Status status = trees_.OnAdmission(admission); !status.ok()) Fail(status);
}

void Job::OnLost(const Peer& peer, std::string_view how) {
  if (outcome_) return;
  const Stage stage = regrouping_.stage();
  if (peer.role() == proto::ROLE_RELAY) {
    if (stage != Stage::kRunning || !trees_.plan().relays().contains(peer.node())) return;
    hop_failures_.Clear();
    return regrouping_.Request();
  }
  if (!Has(peer)) return;
  Roster& roster = job_.roster;
  const bool worker = peer.role() == proto::ROLE_WORKER;
  const bool shard = Roster::AssignedShard(peer, roster.shards).has_value();
  const bool takes_part =
      worker ? peer.declared() && net::RanksOf(job_.membership).Contains(peer.rank())
             : shard || Roster::AssignedShard(peer, roster.standbys);
  last_loss_ = roster.Remove(peer, how);
  regrouping_.Forget(peer);
  if (worker) departures_.OnLost(peer);
  if (shard) saves_.Abandon();
  if (!assembled_ && roster.workers().empty()) job_.model.reset();
  if (stage == Stage::kNotBegun) return;
  job_.Log(last_loss_);
  regrouping_.AbortMove(absl::AbortedError(last_loss_));
  if (takes_part) hop_failures_.Clear();
  if (takes_part || stage < Stage::kAnnouncing) regrouping_.Request();
}

absl::Time Job::Advance(absl::Time now) {
  if (outcome_ || job_.roster.empty()) return absl::InfiniteFuture();
  const absl::Time check_at = AdvanceStragglers(now);
  absl::StatusOr<absl::Time> wake = AdvanceSteps(now);
  for (; !wake.ok() && !outcome_; wake = AdvanceSteps(now)) Fail(wake.status());
  if (failure_ && !failed_at_) failed_at_ = now;
  const absl::Time limit = failed_at_.value_or(absl::InfiniteFuture()) + 2 * job_.roster.timeout();
  if (now >= limit) End(absl::DeadlineExceededError(regrouping_.DescribeWait()));
  if (outcome_) return absl::InfiniteFuture();
  return std::min({check_at, limit, wake.value_or(absl::InfiniteFuture())});
}

absl::StatusOr<absl::Time> Job::AdvanceSteps(absl::Time now) {
  if (workers_gone_ && !keeps_checkpoints()) End(absl::OkStatus());
  absl::Time wake = absl::InfiniteFuture();
  if (!outcome_ && regrouping_.stage() == Stage::kNotBegun)
    wake = recalled_at_ ? AdvanceRecall(now) : AdvanceStart(now);
  while (!outcome_ && regrouping_.stage() != Stage::kNotBegun) {
    absl::StatusOr<absl::Time> next = regrouping_.Advance(now);
    // A job that has done all its rounds has no more use for its shards.
    if (Finished() && !keeps_checkpoints()) End(absl::OkStatus());
    BANYAN_ASSIGN_OR_RETURN(wake, std::move(next));
    const Stage stage = regrouping_.stage();
    if (outcome_ || (stage != Stage::kRunning && stage != Stage::kWaiting)) break;
    BANYAN_ASSIGN_OR_RETURN(const absl::Time duty, AdvanceDuties(now));
    wake = std::min(wake, duty);
    if (regrouping_.stage() == stage) break;
  }
  return wake;
}

// Waits for the members of a recalled job to come back. They go on under the last plan meanwhile.
absl::Time Job::AdvanceRecall(absl::Time now) {
  const Roster& roster = job_.roster;
  const auto is_back = [&](const proto::ShardAssignment& assignment) {
    return assignment.holder() == 0 || roster.Holder(assignment) != nullptr;
  };
  const bool workers_back =
      workers_gone_ || roster.workers().size() >= net::RanksOf(job_.membership).size();
  const absl::Time deadline = recalled_at_.value_or(now) + job_.cluster.peer_timeout() / 2;
  if (!workers_back || !std::ranges::all_of(roster.shards, is_back) ||
      !std::ranges::all_of(roster.standbys, is_back)) {
    if (now < deadline) return deadline;
    if (keeps_checkpoints()) regrouping_.Doubt();
  }
  recalled_at_.reset();
  job_.Log("it was under way, and is taken up again");
  for (const auto& [rank, worker] : roster.workers()) CheckRejoinState(*worker);
  regrouping_.Request();
  return absl::InfiniteFuture();
}

absl::Time Job::AdvanceStart(absl::Time now) {
  const Roster& roster = job_.roster;
  const net::JobOptions& options = roster.options();
  if (!assembled_) {
    if (roster.workers().empty() || roster.workers().size() < options.workers_to_start() ||
        roster.CountStarters() < options.shards()) {
      return absl::InfiniteFuture();
    }
    const absl::Time gathered_at = arrived_at_ + GatheringTime(job_.cluster.peer_timeout());
    if (roster.workers().size() < options.workers() && now < gathered_at) return gathered_at;
    assembled_ = true;
    for (const auto& [rank, worker] : roster.workers())
      job_.cluster.outlet.SendAssembled(worker->id);
  }
  departures_.DismissLeavers();
  const auto declared = [](const auto& entry) { return entry.second->declared(); };
  if (Finished()) {
    End(absl::OkStatus());
  } else if (departures_.Deserted() && std::ranges::any_of(roster.workers(), declared)) {
    End(departures_.Desertion());
  } else if (std::ranges::all_of(roster.workers(), declared)) {
    regrouping_.Request();
  }
  return absl::InfiniteFuture();
}

bool Job::Finished() const {
  return job_.roster.workers().empty() && (workers_gone_ || departures_.AllRoundsDone());
}

std::vector<PeerPtr> Job::TakeIdleMembers() {
  std::vector<PeerPtr> idle = assembled_ ? job_.roster.servers() : job_.roster.All();
  std::erase_if(idle, [&](const PeerPtr& member) {
    return Roster::AssignedShard(*member, job_.roster.shards).has_value();
  });
  for (const PeerPtr& member : idle) {
    job_.roster.Remove(*member, "has moved on");
    regrouping_.Forget(*member);
    member->position.reset();
  }
  return idle;
}

absl::Status Job::Verdict(const absl::Status& cause) const {
  if (failure_) return *failure_;
  // A departure breaks hops and stalls waits, so it is the cause of those that follow it.
  const bool may_follow = absl::IsUnavailable(cause) || absl::IsDeadlineExceeded(cause);
  const absl::Status root =
      may_follow && departures_.Deserted() && !Finished() ? departures_.Desertion() : cause;
  // Members would take most codes for their own bad usage, for a departure, or for a passing fault.
  const bool plain = root.ok() || absl::IsDeadlineExceeded(root);
  return WithContext(plain ? root : absl::AbortedError(root.message()),
                     absl::StrCat("job ", Quoted(name()), " failed"));
}

void Job::Fail(const absl::Status& cause) {
  if (outcome_) return;
  const Stage stage = regrouping_.stage();
  const bool can_save = stage == Stage::kRunning || regrouping_.shards_whole();
  if (!keeps_checkpoints() || !job_.seeded || !can_save || Finished()) return End(cause);
  failure_ = Verdict(cause);
  DismissWorkers(*failure_);
  workers_gone_ = true;
  hop_failures_.Clear();
}

void Job::End(const absl::Status& cause) {
  if (outcome_) return;
  const absl::Status verdict = Verdict(cause);
  outcome_ = verdict;
  regrouping_.resharding().Fail(verdict.ok() ? absl::AbortedError("it has finished") : verdict);
  trees_.Drop();
  job_.model.reset();
  for (const PeerPtr& member : job_.roster.All()) job_.SendEnded(*member, verdict);
  // All relays are told, since one may still hold a tree of an earlier plan.
  for (const auto& [node, relay] : job_.cluster.relays) job_.SendEnded(*relay, verdict);
}

void Job::Forget() {
  regrouping_.resharding().Fail(absl::AbortedError("it has no member left"));
  trees_.Drop();
  job_.model.reset();
  if (regrouping_.stage() == Stage::kNotBegun) return;
  outcome_ = Finished() ? absl::OkStatus()
                        : absl::AbortedError(absl::StrCat("job ", Quoted(name()),
                                                          " has no member left: ", last_loss_));
}

}  // namespace banyan::scheduler
