#include "scheduler/scheduler.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "net/control/messages.h"
#include "net/control/registration.h"
#include "net/wire/frame.h"

namespace banyan {
namespace {

constexpr size_t kEndedJobsKept = 16;
constexpr int kPingsPerTimeout = 10;

absl::Status CheckName(std::string_view flag, std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes && Printable(name) == name) {
    return absl::OkStatus();
  }
  return Invalid(flag, " ", Quoted(name), " must be 1 to ", kMaxNameBytes,
                 " bytes of UTF-8, without control characters");
}

}  // namespace

Scheduler::Scheduler(SchedulerOptions options, ClusterKey key, SchedulerOutlet& outlet)
    : reload_(std::move(options.reload)),
      log_(std::move(options.log)),
      loopback_only_(options.loopback_only),
      peer_timeout_(options.peer_timeout),
      expected_relays_(options.topology ? options.topology->RelayNames()
                                        : std::vector<std::string>()),
      cluster_{.outlet = outlet,
               .fabric = Fabric(options.topology, options.peer_timeout / 2, options.seed),
               .key = std::move(key),
               .paced = options.pacing && options.topology.has_value(),
               .lease = options.peer_timeout / 2,
               .window_bytes = options.window_bytes} {}

void Scheduler::OnOpened(MemberId id, absl::Time now) {
  const PeerPtr& peer = peers_[id] =
      std::make_shared<Peer>(Peer{.id = id, .nonce = ClusterKey::Nonce(), .heard_at = now});
  proto::SchedulerMessage message;
  message.mutable_challenge()->set_version(kProtocolVersion);
  message.mutable_challenge()->set_nonce(peer->nonce);
  cluster_.outlet.Send(id, std::move(message));
}

void Scheduler::OnMessage(MemberId id, const proto::ClientMessage& message, absl::Time now) {
  const auto found = peers_.find(id);
  if (found == peers_.end()) return;
  const PeerPtr peer = found->second;
  peer->heard_at = now;

  absl::Status status;
  if (!peer->authenticated) {
    status = Authenticate(*peer, message.hello());
  } else if (peer->role() == proto::ROLE_UNSPECIFIED) {
    if (message.has_registration()) {
      status = Register(peer, message.registration());
    } else {
      OnOperatorMessage(*peer, message, now);
    }
  } else if (message.has_report()) {
    peer->report = message.report();
    ++peer->reports;
  } else if (const std::shared_ptr<Job> job = JobOf(*peer); job && message.has_stall()) {
    WithFreshReports(now, [this, job, peer, stall = message.stall()] {
      job->OnStall(*peer, stall);
      Retire(job);
    });
  } else if (job) {
    job->OnMessage(*peer, message, now);
    Retire(job);
  }
  if (!status.ok()) Refuse(peer, status);
}

void Scheduler::OnClosed(MemberId id) { Drop(id, "died, or lost its connection to the scheduler"); }

absl::Status Scheduler::Authenticate(Peer& peer, const proto::Hello& hello) {
  if (hello.version() != kProtocolVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it speaks protocol version ", kProtocolVersion, " and this process version ",
                     hello.version()));
  }
  const std::string nonces = peer.nonce + hello.nonce();
  if (!cluster_.key.Verify(ClusterKey::Use::kControlClient, nonces, hello.proof())) {
    return absl::PermissionDeniedError(
        cluster_.key.secret() ? "it refuses this process, whose BANYAN_TOKEN is missing or wrong"
                              : "it has no BANYAN_TOKEN, and this process has one");
  }
  peer.authenticated = true;
  proto::SchedulerMessage message;
  proto::Welcome& welcome = *message.mutable_welcome();
  welcome.set_proof(cluster_.key.Sign(ClusterKey::Use::kControlScheduler, nonces));
  welcome.set_member(static_cast<uint64_t>(peer.id));
  welcome.set_peer_timeout_ms(absl::ToInt64Milliseconds(peer_timeout_));
  welcome.set_loopback_only(loopback_only_);
  cluster_.outlet.Send(peer.id, std::move(message));
  return absl::OkStatus();
}

absl::Status Scheduler::Register(const PeerPtr& peer, proto::Registration registration) {
  const bool relay = registration.role() == proto::ROLE_RELAY;
  if (!relay && registration.role() != proto::ROLE_SHARD) {
    registration.set_role(proto::ROLE_WORKER);
    BANYAN_RETURN_IF_ERROR(ValidateWorker(registration));
  }
  BANYAN_RETURN_IF_ERROR(CheckName("--node", registration.node()));
  if (!relay) BANYAN_RETURN_IF_ERROR(CheckName("--job", registration.job()));
  BANYAN_ASSIGN_OR_RETURN(*registration.mutable_node(),
                          relay ? cluster_.fabric.ResolveRelay(registration.node())
                                : cluster_.fabric.ResolveHost(registration.node()));
  peer->registration = std::move(registration);
  return relay ? RegisterRelay(peer) : JoinJob(peer);
}

absl::Status Scheduler::RegisterRelay(const PeerPtr& relay) {
  if (!cluster_.relays.try_emplace(relay->node(), relay).second) {
    return absl::AlreadyExistsError(absl::StrCat("a relay is already running on ", relay->node()));
  }
  const Rate cap = Rate::BitsPerSecond(relay->registration.throughput_cap_bps());
  cluster_.fabric.AddRelay(relay->node(), cap > Rate() ? std::optional(cap) : std::nullopt);
  log_(absl::StrCat("relay ", relay->node(), " registered"));
  return absl::OkStatus();
}

absl::Status Scheduler::JoinJob(const PeerPtr& peer) {
  const std::string& name = peer->registration.job();
  std::shared_ptr<Job> job = jobs_.contains(name) ? jobs_.at(name) : nullptr;
  std::vector<PeerPtr> joining;
  if (job && peer->role() == proto::ROLE_WORKER && !job->roster().workers().empty()) {
    const uint32_t current = job->roster().terms().attempt();
    const uint32_t attempt = peer->registration.attempt();
    if (attempt < current) {
      return absl::FailedPreconditionError(absl::StrCat(
          "attempt ", attempt, " of job ", Quoted(name), " was superseded by attempt ", current));
    }
    if (attempt > current) {
      joining = job->TakeIdleShards();
      job->End(absl::AbortedError(absl::StrCat("it was superseded by attempt ", attempt)));
      Retire(std::exchange(job, nullptr));
    }
  }
  if (!job) {
    if (jobs_.size() >= kMaxJobs) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the limit of ", kMaxJobs, " jobs is reached"));
    }
    // No session makes two jobs, so its id serves for the job as well.
    job = std::make_shared<Job>(cluster_, JobId{static_cast<uint64_t>(peer->id)}, name);
    jobs_[name] = jobs_by_id_[job->id()] = job;
  }
  joining.push_back(peer);
  for (const PeerPtr& member : joining) {
    BANYAN_RETURN_IF_ERROR(WithContext(job->Add(member), "job " + Quoted(name)));
    memberships_[member->id] = job->id();
  }
  return absl::OkStatus();
}

void Scheduler::OnOperatorMessage(const Peer& peer, const proto::ClientMessage& message,
                                  absl::Time now) {
  if (message.has_get_status()) {
    return WithFreshReports(now, [this, id = peer.id] {
      proto::SchedulerMessage answer;
      *answer.mutable_status() = Status();
      cluster_.outlet.Send(id, std::move(answer));
    });
  }
  proto::SchedulerMessage answer;
  ToProto(message.has_reload()     ? Reload()
          : message.has_set_link() ? SetLink(message.set_link())
                                   : ProtocolError("a client that has not registered sent this"),
          *answer.mutable_outcome());
  cluster_.outlet.Send(peer.id, std::move(answer));
}

absl::Status Scheduler::SetLink(const proto::SetLink& request) {
  BANYAN_ASSIGN_OR_RETURN(const LinkState state, ParseLinkState(request.state()));
  BANYAN_RETURN_IF_ERROR(cluster_.fabric.SetLinkState(request.a(), request.b(), state));
  log_(absl::StrCat("the link between ", request.a(), " and ", request.b(), " is ",
                    LinkStateName(state)));
  return absl::OkStatus();
}

absl::Status Scheduler::Reload() {
  const absl::Status status = [&]() -> absl::Status {
    if (!reload_) return absl::FailedPreconditionError("the scheduler has no --topology");
    BANYAN_ASSIGN_OR_RETURN(Topology topology, reload_());
    std::vector<std::string> relays = topology.RelayNames();
    BANYAN_RETURN_IF_ERROR(cluster_.fabric.ReplaceTopology(std::move(topology)));
    expected_relays_ = std::move(relays);
    return absl::OkStatus();
  }();
  log_(status.ok() ? "reloaded the topology"
                   : absl::StrCat("kept the old topology: ", status.message()));
  return status;
}

void Scheduler::Refuse(const PeerPtr& peer, const absl::Status& cause) {
  log_(absl::StrCat("refused a client: ", cause.message()));
  proto::SchedulerMessage message;
  ToProto(cause, *message.mutable_refusal());
  cluster_.outlet.Send(peer->id, std::move(message));
  cluster_.outlet.Close(peer->id);
  peers_.erase(peer->id);
}

void Scheduler::Drop(MemberId id, std::string_view how) {
  const auto entry = peers_.extract(id);
  if (!entry) return;
  Peer& peer = *entry.mapped();
  peer.connected = false;
  cluster_.outlet.Close(id);

  std::vector<std::shared_ptr<Job>> affected;
  if (peer.role() == proto::ROLE_RELAY) {
    log_(absl::StrCat("relay ", peer.node(), " ", how));
    cluster_.relays.erase(peer.node());
    cluster_.fabric.RemoveRelay(peer.node());
    for (const auto& [name, job] : jobs_) affected.push_back(job);
  } else if (std::shared_ptr<Job> job = JobOf(peer)) {
    affected.push_back(std::move(job));
  }
  memberships_.erase(id);
  for (const std::shared_ptr<Job>& job : affected) {
    job->OnLost(peer, how);
    Retire(job);
  }
}

absl::Time Scheduler::Poll(absl::Time now) {
  if (now >= check_at_) CheckPeers(now);
  const absl::Time survey_due = survey_.Poll(now);
  // A job that ends frees bandwidth for the next.
  for (bool again = true; std::exchange(again, false);) {
    for (const Admission& admission : cluster_.fabric.Poll(now)) {
      const auto found = jobs_by_id_.find(admission.job);
      if (found == jobs_by_id_.end()) continue;
      const std::shared_ptr<Job> job = found->second;
      job->OnAdmission(admission);
      again |= job->outcome().has_value();
      Retire(job);
    }
  }
  const absl::Time check_due = peers_.empty() ? absl::InfiniteFuture() : check_at_;
  return std::min({check_due, survey_due, cluster_.fabric.NextDeadline()});
}

std::vector<PeerPtr> Scheduler::PingMembers() {
  proto::SchedulerMessage ping;
  ping.mutable_ping();
  std::vector<PeerPtr> members;
  for (const auto& [id, peer] : peers_) {
    if (peer->role() == proto::ROLE_UNSPECIFIED) continue;
    ++peer->pings;
    cluster_.outlet.Send(id, ping);
    members.push_back(peer);
  }
  return members;
}

void Scheduler::CheckPeers(absl::Time now) {
  check_at_ = now + peer_timeout_ / kPingsPerTimeout;
  std::vector<MemberId> silent;
  for (const auto& [id, peer] : peers_) {
    if (now - peer->heard_at >= peer_timeout_) silent.push_back(id);
  }
  for (const MemberId id : silent) {
    Drop(id, "froze or was cut off: it has been silent for " + absl::FormatDuration(peer_timeout_));
  }
  // A survey's verdict rests on unanswered pings, so new ones wait for it.
  if (!survey_.under_way()) PingMembers();
}

void Scheduler::WithFreshReports(absl::Time now, std::function<void()> then) {
  if (!survey_.under_way()) {
    survey_.Start(PingMembers(), now, std::min(peer_timeout_ / 4, absl::Seconds(1)));
  }
  survey_.Then(std::move(then));
}

std::shared_ptr<Job> Scheduler::JobOf(const Peer& peer) const {
  const auto membership = memberships_.find(peer.id);
  if (membership == memberships_.end()) return nullptr;
  const auto job = jobs_by_id_.find(membership->second);
  return job == jobs_by_id_.end() ? nullptr : job->second;
}

// Frees the name of a job that has ended, or whose members all went away before it began.
void Scheduler::Retire(const std::shared_ptr<Job>& job) {
  const std::optional<absl::Status>& outcome = job->outcome();
  if ((!outcome && !job->roster().empty()) || jobs_by_id_.erase(job->id()) == 0) return;
  jobs_.erase(job->name());
  if (!outcome) return;
  log_(outcome->ok() ? absl::StrCat("job ", Quoted(job->name()), " finished") : outcome->message());
  ended_jobs_.push_back(job);
  if (ended_jobs_.size() > kEndedJobsKept) ended_jobs_.pop_front();
}

proto::Status Scheduler::Status() const {
  proto::Status status;
  for (const auto& [node, relay] : cluster_.relays) DescribeMember(*relay, *status.add_relays());
  for (const std::string& node : expected_relays_) {
    if (!cluster_.relays.contains(node)) status.add_missing_relays(node);
  }
  for (const auto& [name, job] : jobs_) job->Describe(*status.add_jobs());
  for (const std::shared_ptr<Job>& job : ended_jobs_) job->Describe(*status.add_ended_jobs());
  for (const LinkLoad& load : cluster_.fabric.Loads()) {
    proto::Status::Link& link = *status.add_links();
    link.set_from(load.from);
    link.set_to(load.to);
    link.set_capacity_bps(load.capacity.bits_per_second());
    link.set_booked_bps(load.booked.bits_per_second());
    link.set_state(LinkStateName(load.state));
  }
  return status;
}

}  // namespace banyan
