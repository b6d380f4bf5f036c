#include "scheduler/scheduler.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "net/control/messages.h"
#include "net/control/registration.h"
#include "net/wire/frame.h"

namespace banyan::scheduler {
namespace {

constexpr size_t kEndedJobsKept = 16;
constexpr int kPingsPerTimeout = 10;

}  // namespace

Scheduler::Scheduler(SchedulerOptions options, net::ClusterKey key, SchedulerOutlet& outlet)
    : cluster_{.outlet = outlet,
               .fabric = Fabric(std::exchange(options.topology, std::nullopt),
                                options.peer_timeout / 2, options.seed),
               .key = std::move(key),
               .options = std::move(options)} {
  if (cluster_.fabric.has_file()) AdoptFile();
}

void Scheduler::AdoptFile() {
  wiring_.SetFile(*cluster_.fabric.topology());
  expected_relays_ = cluster_.fabric.topology()->RelayNames();
}

void Scheduler::OnOpened(MemberId id, absl::Time real) {
  if (strangers_.size() >= kMaxStrangers) Drop(*strangers_.begin(), "");
  strangers_.insert(id);
  const PeerPtr& peer = peers_[id] = std::make_shared<Peer>(
      Peer{.id = id, .nonce = net::ClusterKey::Nonce(), .heard_at = clock_.Read(real)});
  proto::SchedulerMessage message;
  message.mutable_challenge()->set_version(net::kProtocolVersion);
  message.mutable_challenge()->set_nonce(peer->nonce);
  message.mutable_challenge()->set_session(static_cast<uint64_t>(id));
  cluster_.outlet.Send(id, std::move(message));
}

bool Scheduler::OnHello(const proto::Hello& hello, absl::Time real) {
  const MemberId id{hello.challenge().session()};
  if (!strangers_.contains(id) || peers_.at(id)->nonce != hello.challenge().nonce()) {
    cluster_.Log("refused a client: its proof answers no open challenge");
    return false;
  }
  const PeerPtr peer = peers_.at(id);
  peer->heard_at = clock_.Read(real);
  const absl::Status status = Authenticate(*peer, hello);
  if (!status.ok()) Refuse(peer, status, {});
  return status.ok();
}

void Scheduler::OnMessage(MemberId id, const proto::ClientMessage& message, absl::Time real) {
  const absl::Time now = clock_.Read(real);
  const auto found = peers_.find(id);
  if (found == peers_.end() || strangers_.contains(id)) return;
  const PeerPtr peer = found->second;
  peer->heard_at = now;

  if (peer->role() != proto::ROLE_UNSPECIFIED) {
    if (const absl::Status status = OnMemberMessage(peer, message, now); !status.ok())
      Refuse(peer, status, peer->registration);
  } else if (!message.has_registration()) {
    OnOperatorMessage(*peer, message, now);
  } else if (const absl::Status status = Register(peer, message.registration(), now);
             !status.ok()) {
    Refuse(peer, status, message.registration());
  }
}

absl::Status Scheduler::OnMemberMessage(const PeerPtr& peer, const proto::ClientMessage& message,
                                        absl::Time now) {
  if (message.has_report()) {
    OnReport(*peer, message.report(), now);
    return absl::OkStatus();
  }
  if (message.has_probed()) {
    if (!PassToDoctor(message.probed())) cluster_.probers.OnAnswer(*peer, message.probed());
    return absl::OkStatus();
  }
  if (message.has_round_trip_us()) {
    peer->round_trip = std::max(peer->round_trip, absl::Microseconds(message.round_trip_us()));
    ++cluster_.far_hops;
    return absl::OkStatus();
  }
  if (message.has_near_cards()) {
    *peer->registration.mutable_address()->mutable_near_cards() = message.near_cards();
    return absl::OkStatus();
  }
  if (message.has_feed()) return OnFeedRequest(*peer, message.feed(), now);
  if (message.has_group()) {
    World* const world = WorldOf(*peer);
    return world != nullptr ? world->OnRequest(*peer, message.group(), now)
                            : net::ProtocolError("only a rank may speak of a group");
  }
  if (Group* group = message.has_broken() ? TouchGroup(JobId{message.broken().job()}) : nullptr) {
    group->OnBroken(message.broken(), now);
    return absl::OkStatus();
  }
  if (Delivery* delivery =
          message.has_broken() ? TouchDelivery(JobId{message.broken().job()}) : nullptr) {
    delivery->OnBroken(*peer, message.broken(), now);
    return absl::OkStatus();
  }
  const bool relay = peer->role() == proto::ROLE_RELAY;
  const std::shared_ptr<Job> job = relay ? Find(JobId{message.broken().job()}) : JobOf(*peer);
  if (job == nullptr) return absl::OkStatus();
  Touch(*job);
  if (message.has_broken()) {
    if (message.broken().no_datagrams())
      cluster_.StopDatagrams(*peer, job->name(), message.broken().cause(), now);
    job->OnBroken(message.broken(), now);
  } else if (message.has_stall()) {
    WithFreshReports(now, [this, job, peer, stall = message.stall()] {
      job->OnStall(*peer, stall, CluesFor(*job));
      Touch(*job);
    });
  } else if (!relay) {
    return job->OnMessage(peer, message, now);
  }
  return absl::OkStatus();
}

void Scheduler::OnClosed(MemberId id) { Drop(id, "died, or lost its connection to the scheduler"); }

// A peer is quiet once it has missed two pings.
bool Scheduler::IsQuiet(const Peer& peer, absl::Time now) const {
  return peer.owes_report() &&
         now - peer.heard_at > cluster_.peer_timeout() * 5 / (2 * kPingsPerTimeout);
}

absl::Status Scheduler::Authenticate(Peer& peer, const proto::Hello& hello) {
  const std::string nonces = peer.nonce + hello.nonce();
  if (!cluster_.key.Verify(net::ClusterKey::Use::kControlClient, nonces, hello.proof())) {
    if (cluster_.key.open()) {
      return absl::UnauthenticatedError(
          "it lets everybody in; to join it, give --insecure and no BANYAN_TOKEN");
    }
    return absl::PermissionDeniedError(
        cluster_.key.given()
            ? "it refuses this process, whose BANYAN_TOKEN is missing or wrong"
            : "it has no BANYAN_TOKEN, so it takes only processes that have none either, of its "
              "own user, with its home folder and without --insecure; set the same BANYAN_TOKEN "
              "for both");
  }
  if (peers_.size() - strangers_.size() >= kMaxSessions) {
    return absl::ResourceExhaustedError(
        absl::StrCat("its limit of ", kMaxSessions, " connections is reached"));
  }
  strangers_.erase(peer.id);
  proto::SchedulerMessage message;
  proto::Welcome& welcome = *message.mutable_welcome();
  welcome.set_proof(cluster_.key.Sign(net::ClusterKey::Use::kControlScheduler, nonces));
  welcome.set_member(static_cast<uint64_t>(peer.id));
  welcome.set_peer_timeout_ms(absl::ToInt64Milliseconds(cluster_.peer_timeout()));
  welcome.set_loopback_only(cluster_.options.loopback_only);
  welcome.set_has_rails(wiring_.has_rails());
  cluster_.outlet.Send(peer.id, std::move(message));
  return absl::OkStatus();
}

void Scheduler::OnOperatorMessage(Peer& peer, const proto::ClientMessage& message, absl::Time now) {
  if (message.has_get_status()) {
    return WithFreshReports(now, [this, id = peer.id] {
      proto::SchedulerMessage answer;
      *answer.mutable_status() = Status();
      cluster_.outlet.Send(id, std::move(answer));
    });
  }
  if (message.has_checkup()) return OnCheckup(peer, message.checkup());
  if (message.has_discover()) {
    const auto answer = [this, id = peer.id] {
      absl::StatusOr<std::string> text = DescribeNetwork();
      if (!text.ok()) return cluster_.outlet.SendOutcome(id, text.status());
      proto::SchedulerMessage reply;
      reply.set_topology(*std::move(text));
      cluster_.outlet.Send(id, std::move(reply));
    };
    return cluster_.explorer.ExploreAll(answer, now);
  }
  const absl::Status outcome =
      message.has_reload()     ? Reload()
      : message.has_set_link() ? SetLink(message.set_link())
      : message.has_reshard()  ? Reshard(peer, message.reshard())
                               : net::ProtocolError("a client that has not registered sent this");
  if (!message.has_reshard() || !outcome.ok()) cluster_.outlet.SendOutcome(peer.id, outcome);
}

absl::Status Scheduler::Reshard(const Peer& asker, proto::Reshard wish) {
  const auto job = jobs_.find(wish.job());
  if (job == jobs_.end()) return Invalid("there is no job ", Quoted(wish.job()));
  if (!wish.drain().empty()) {
    BANYAN_ASSIGN_OR_RETURN(*wish.mutable_drain(), cluster_.fabric.ResolveHost(wish.drain()));
  }
  Touch(*job->second);
  return WithContext(job->second->Reshard(asker.id, wish), "job " + Quoted(wish.job()));
}

absl::Status Scheduler::SetLink(const proto::SetLink& request) {
  BANYAN_ASSIGN_OR_RETURN(const planning::LinkState state,
                          planning::ParseLinkState(request.state()));
  BANYAN_RETURN_IF_ERROR(cluster_.fabric.SetLinkState(request.a(), request.b(), state));
  BANYAN_ASSIGN_OR_RETURN(const std::string a, cluster_.fabric.ResolveRelay(request.a()));
  BANYAN_ASSIGN_OR_RETURN(const std::string b, cluster_.fabric.ResolveRelay(request.b()));
  cluster_.suspects.Forget(a, b);
  cluster_.Log(absl::StrCat("the link between ", request.a(), " and ", request.b(), " is ",
                            planning::LinkStateName(state)));
  return absl::OkStatus();
}

absl::Status Scheduler::Reload() {
  const absl::Status status = [&]() -> absl::Status {
    if (!cluster_.options.reload)
      return absl::FailedPreconditionError("the scheduler has no --topology");
    BANYAN_ASSIGN_OR_RETURN(planning::Topology topology, cluster_.options.reload());
    BANYAN_RETURN_IF_ERROR(cluster_.fabric.ReplaceTopology(std::move(topology)));
    AdoptFile();
    return absl::OkStatus();
  }();
  cluster_.Log(status.ok() ? "reloaded the topology"
                           : absl::StrCat("kept the old topology: ", status.message()));
  return status;
}

void Scheduler::Refuse(const PeerPtr& peer, const absl::Status& cause,
                       const proto::Registration& who) {
  cluster_.refusals.Add(who, cause, peer->heard_at);
  cluster_.Log(absl::StrCat("refused a client: ", cause.message()));
  proto::SchedulerMessage message;
  net::ToProto(cause, *message.mutable_refusal());
  cluster_.outlet.Send(peer->id, std::move(message));
  Drop(peer->id, absl::StrCat("was refused: ", cause.message()));
}

void Scheduler::Drop(MemberId id, std::string_view how, Peer::Session end) {
  const auto entry = peers_.extract(id);
  if (!entry) return;
  Peer& peer = *entry.mapped();
  peer.session = end;
  cluster_.outlet.Close(id);

  strangers_.erase(id);
  if (const auto known = by_identity_.find(peer.identity());
      known != by_identity_.end() && known->second == id)
    by_identity_.erase(known);
  if (const auto others = cluster_.members.find(peer.node()); others != cluster_.members.end()) {
    std::erase(others->second, entry.mapped());
    if (others->second.empty()) cluster_.members.erase(others);
  }
  std::vector<std::shared_ptr<Job>> affected;
  if (const auto relay = cluster_.relays.find(peer.node());
      relay != cluster_.relays.end() && relay->second->id == id) {
    cluster_.Log(absl::StrCat("relay ", peer.node(), " ", how));
    cluster_.suspects.Forget(peer.node());
    cluster_.relays.erase(relay);
    cluster_.fabric.RemoveRelay(peer.node());
    for (const auto& [name, job] : jobs_) affected.push_back(job);
  } else if (std::shared_ptr<Job> job = JobOf(peer)) {
    affected.push_back(std::move(job));
  }
  job_ids_.erase(id);
  if (peer.of_feed() || peer.role() == proto::ROLE_RELAY) LeaveFeed(peer);
  if (World* const world = WorldOf(peer)) world->OnLost(peer, how);
  for (const std::shared_ptr<Job>& job : affected) {
    job->OnLost(peer, how);
    Touch(*job);
  }
}

absl::Time Scheduler::Poll(absl::Time real) {
  const absl::Time now = clock_.Read(real);
  if (now >= check_at_) CheckPeers(now);
  const absl::Time survey_due = survey_.Poll(now);
  cluster_.suspects.Poll(now);
  // A job that ends or halts frees bandwidth for the next.
  const auto advance = [&] {
    const absl::Time jobs_due = AdvanceJobs(now);
    return std::min({jobs_due, AdvanceFeeds(now), AdvanceWorlds(now)});
  };
  absl::Time job_due = advance();
  if (!lobby_.empty()) {
    AdmitWaiting(now);
    job_due = advance();
  }
  // The network is watched between one round's release and the next one's grant, where probes may
  // find a pause.
  const absl::Time network_due = WatchNetwork(now);
  for (bool again = true; std::exchange(again, false);) {
    for (const Admission& admission : cluster_.fabric.Poll(now)) {
      if (const std::shared_ptr<Job> job = Find(admission.job)) {
        job->OnAdmission(admission);
        Touch(*job);
      } else if (Delivery* delivery = TouchDelivery(admission.job)) {
        delivery->OnAdmission(admission);
      } else if (Group* group = TouchGroup(admission.job)) {
        group->OnAdmission(admission);
      }
      again = true;
    }
    if (again) job_due = advance();
  }
  const absl::Time check_due = peers_.empty() ? absl::InfiniteFuture() : check_at_;
  return clock_.SleepUntil(
      std::min({check_due, survey_due, job_due, network_due, cluster_.fabric.NextDeadline()}));
}

absl::Time Scheduler::WatchNetwork(absl::Time now) {
  absl::Time due;
  // A step that nobody could take part in is over at once.
  do {
    cluster_.probers.Poll(now);
    const absl::Time explorer_due = cluster_.explorer.Poll(now);
    due = std::min(explorer_due, cluster_.steering.Poll(now));
  } while (cluster_.probers.due(now));
  cluster_.fabric.Hold(cluster_.probers.held(), now);
  return std::min(due, cluster_.probers.deadline());
}

absl::Time Scheduler::AdvanceJobs(absl::Time now) {
  absl::Time wake = absl::InfiniteFuture();
  for (auto due = due_.begin(); due != due_.end();) {
    if (due->second <= now) {
      const std::shared_ptr<Job> job = Find(due->first);
      due->second = job ? job->Advance(now) : absl::InfiniteFuture();
      if (job) Retire(job);
    }
    wake = std::min(wake, due->second);
    due = due->second == absl::InfiniteFuture() ? due_.erase(due) : std::next(due);
  }
  return wake;
}

std::vector<PeerPtr> Scheduler::PingMembers() {
  std::vector<PeerPtr> members;
  for (const auto& [id, peer] : peers_) {
    if (peer->role() == proto::ROLE_UNSPECIFIED) continue;
    cluster_.Ping(*peer);
    members.push_back(peer);
  }
  return members;
}

void Scheduler::CheckPeers(absl::Time now) {
  check_at_ = now + cluster_.peer_timeout() / kPingsPerTimeout;
  cluster_.refusals.ForgetOld(now);
  std::vector<MemberId> silent;
  for (const auto& [id, peer] : peers_) {
    cluster_.RestoreDatagrams(*peer, now);
    if (now - peer->heard_at >= cluster_.peer_timeout()) silent.push_back(id);
  }
  for (const MemberId id : silent) {
    Drop(id,
         "froze or was cut off: it has been silent for " +
             absl::FormatDuration(cluster_.peer_timeout()),
         Peer::Session::kSilent);
  }
  for (const auto& [node, relay] : cluster_.relays) {
    if (IsQuiet(*relay, now)) cluster_.suspects.SetAsideRelay(node);
  }
  // A survey's verdict rests on unanswered pings, so new ones wait for it.
  if (!survey_.under_way()) PingMembers();
}

void Scheduler::WithFreshReports(absl::Time now, std::function<void()> then) {
  if (!survey_.under_way()) {
    survey_.Start(PingMembers(), now, std::min(cluster_.peer_timeout() / 4, absl::Seconds(1)));
  }
  survey_.Then(std::move(then));
}

std::shared_ptr<Job> Scheduler::JobOf(const Peer& peer) const {
  const auto job_id = job_ids_.find(peer.id);
  if (job_id == job_ids_.end()) return nullptr;
  return Find(job_id->second);
}

std::shared_ptr<Job> Scheduler::Find(JobId id) const {
  const auto job = jobs_by_id_.find(id);
  return job == jobs_by_id_.end() ? nullptr : job->second;
}

// Frees the name of a job that has ended, or whose members have all gone away.
void Scheduler::Retire(const std::shared_ptr<Job>& job) {
  const std::optional<absl::Status>& outcome = job->outcome();
  if ((!outcome && !job->roster().empty()) || jobs_by_id_.erase(job->id()) == 0) return;
  jobs_.erase(job->name());
  if (outcome) {
    verdicts_.emplace_back(job->id(), *outcome);
    if (verdicts_.size() > kMaxJobs) verdicts_.pop_front();
  } else {
    job->Forget();
  }
  if (!outcome) return;
  cluster_.Log(outcome->ok() ? absl::StrCat("job ", Quoted(job->name()), " finished")
                             : outcome->message());
  ended_jobs_.push_back(job);
  if (ended_jobs_.size() > kEndedJobsKept) ended_jobs_.pop_front();
}

void Scheduler::SaveAll(absl::Time real) {
  const absl::Time now = clock_.Read(real);
  for (const auto& [name, job] : jobs_) {
    if (!job->keeps_checkpoints()) continue;
    job->SaveSoon(now);
    Touch(*job);
  }
}

bool Scheduler::AnyIsSaving() const {
  return std::ranges::any_of(jobs_, [](const auto& entry) { return entry.second->saving(); });
}

}  // namespace banyan::scheduler
