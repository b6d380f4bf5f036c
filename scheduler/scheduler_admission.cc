// This part of Scheduler finds a place for a member that registers.
#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "net/control/registration.h"
#include "net/wire/frame.h"
#include "scheduler/scheduler.h"

namespace banyan::scheduler {
namespace {

absl::Status CheckName(std::string_view flag, std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes && Printable(name) == name) {
    return absl::OkStatus();
  }
  return Invalid(flag, " ", Quoted(name), " must be 1 to ", kMaxNameBytes,
                 " bytes of UTF-8, without control characters");
}

}  // namespace

absl::Status Scheduler::Register(const PeerPtr& peer, proto::Registration registration,
                                 absl::Time now) {
  const bool relay = registration.role() == proto::ROLE_RELAY;
  if (registration.role() == proto::ROLE_UNSPECIFIED || !proto::Role_IsValid(registration.role()))
    return net::ProtocolError("a member has registered with no known role");
  if (!relay && registration.role() != proto::ROLE_SHARD) {
    BANYAN_ASSIGN_OR_RETURN(peer->options, net::ValidateWorker(registration));
  }
  BANYAN_RETURN_IF_ERROR(CheckName("--node", registration.node()));
  if (!relay) BANYAN_RETURN_IF_ERROR(CheckName("--job", registration.job()));
  BANYAN_ASSIGN_OR_RETURN(*registration.mutable_node(),
                          relay ? cluster_.fabric.ResolveRelay(registration.node())
                                : cluster_.fabric.ResolveHost(registration.node()));
  if (registration.identity() == 0) registration.set_identity(static_cast<uint64_t>(peer->id));
  // The same process may be back before its old session has ended.
  if (const auto same = by_identity_.find(registration.identity()); same != by_identity_.end()) {
    Drop(same->second, "lost its connection to the scheduler");
  }
  peer->registration = std::move(registration);
  by_identity_[peer->identity()] = peer->id;
  cluster_.members[peer->node()].push_back(peer);
  wiring_.Add(*peer);
  return Admit({peer}, now);
}

absl::Status Scheduler::Admit(Arrival arrival, absl::Time now) {
  const PeerPtr& peer = arrival.peer;
  // A restarted member need not wait a whole timeout where its predecessor has frozen. Only the
  // answer to a later ping shows that the predecessor lives, since other messages may be old.
  PeerPtr holder = HolderOfPlace(peer->registration);
  for (; holder && IsQuiet(*holder, now); holder = HolderOfPlace(peer->registration))
    Drop(holder->id, "has stopped answering, and another has come");
  if (holder && std::exchange(arrival.holder, holder->id) != holder->id)
    arrival.holders_pings = holder->pings;
  const bool waits = holder && (holder->pings == arrival.holders_pings || holder->owes_report());
  if (!waits && peer->role() == proto::ROLE_RELAY) return RegisterRelay(peer);
  if (peer->role() == proto::ROLE_RANK) return JoinWorld(peer);
  if (!waits && peer->of_feed()) return JoinFeed(peer);
  if (!waits && !AwaitsEndOfJob(*peer)) return JoinJob(peer, now);
  lobby_.push_back(std::move(arrival));
  return absl::OkStatus();
}

void Scheduler::AdmitWaiting(absl::Time now) {
  for (const Arrival& arrival : std::exchange(lobby_, {})) {
    if (!arrival.peer->connected()) continue;
    if (const absl::Status status = Admit(arrival, now); !status.ok())
      Refuse(arrival.peer, status, arrival.peer->registration);
  }
}

PeerPtr Scheduler::HolderOfPlace(const proto::Registration& registration) const {
  if (registration.role() == proto::ROLE_RELAY) {
    const auto relay = cluster_.relays.find(registration.node());
    return relay == cluster_.relays.end() ? nullptr : relay->second;
  }
  if (const auto entry = feeds_.find(registration.job());
      entry != feeds_.end() && registration.role() == proto::ROLE_PUBLISHER) {
    return entry->second.feed->RivalOf(registration);
  }
  const auto job = jobs_.find(registration.job());
  if (registration.role() != proto::ROLE_WORKER || job == jobs_.end()) return nullptr;
  const Roster& roster = job->second->roster();
  if (roster.IsRival(registration)) return roster.workers().begin()->second;
  const auto worker = roster.workers().find(registration.rank());
  return worker == roster.workers().end() || registration.attempt() != roster.terms().attempt()
             ? nullptr
             : worker->second;
}

// The next job of a name goes on from the last one's final checkpoint, so it must not start sooner.
bool Scheduler::AwaitsEndOfJob(const Peer& peer) {
  const proto::Registration& registration = peer.registration;
  const auto found = jobs_.find(registration.job());
  if (found == jobs_.end() || found->second->outcome() || registration.has_rejoin_state())
    return false;
  Job& job = *found->second;
  if (!job.closing() && peer.role() == proto::ROLE_WORKER && job.IsSupersededBy(registration)) {
    for (const PeerPtr& server : job.TakeIdleMembers()) {
      job_ids_.erase(server->id);
      server->registration.clear_rejoin_state();
      lobby_.push_back({server});
    }
    job.GiveWayTo(registration);
    Touch(job);
  }
  return job.closing() && !job.outcome();
}

absl::Status Scheduler::RegisterRelay(const PeerPtr& relay) {
  if (!cluster_.relays.try_emplace(relay->node(), relay).second) {
    return absl::AlreadyExistsError(absl::StrCat("a relay is already running on ", relay->node()));
  }
  OfferRelay(cluster_.fabric, *relay);
  const int ports = relay->registration.forwarding().ports_size() - 1;
  cluster_.Log(
      absl::StrCat("relay ", relay->node(), " registered",
                   ports < 0 ? "" : ", and its kernel forwards on " + Counted(ports, "port")));
  return absl::OkStatus();
}

absl::Status Scheduler::JoinJob(const PeerPtr& peer, absl::Time now) {
  const proto::Registration& registration = peer->registration;
  const std::string& name = registration.job();
  // No session makes two jobs, so its id serves for a new one.
  const JobId id{registration.has_rejoin_state() ? registration.rejoin_state().membership().job()
                                                 : static_cast<uint64_t>(peer->id)};
  if (const auto verdict = std::ranges::find(verdicts_, id, &std::pair<JobId, absl::Status>::first);
      verdict != verdicts_.end()) {
    if (!verdict->second.ok()) return verdict->second;
    proto::SchedulerMessage message;
    message.mutable_ended();
    cluster_.outlet.Send(peer->id, std::move(message));
    return absl::OkStatus();
  }

  if (jobs_.contains(name)) Retire(std::shared_ptr(jobs_.at(name)));
  std::shared_ptr<Job> job = jobs_.contains(name) ? jobs_.at(name) : nullptr;
  std::vector<PeerPtr> idle;
  const bool stranger = job && registration.has_rejoin_state() && job->id() != id;
  if ((stranger && job->assembled()) || (Find(id) && Find(id) != job)) {
    absl::Status why = absl::AbortedError(
        absl::StrCat("job ", Quoted(name), " has been started anew without this process"));
    if (peer->role() != proto::ROLE_SHARD) return why;
    cluster_.Log(absl::StrCat("dismissed the server on ", peer->node(), ": ", why.message()));
    proto::SchedulerMessage message;
    message.mutable_ended()->set_displaced(true);
    net::ToProto(why, *message.mutable_ended()->mutable_error());
    cluster_.outlet.Send(peer->id, std::move(message));
    return absl::OkStatus();
  }
  if (stranger) {
    idle = job->TakeIdleMembers();
    Retire(std::exchange(job, nullptr));
  }
  if (!job) {
    if (jobs_.size() >= kMaxJobs) return LimitReached(kMaxJobs, "jobs");
    job = jobs_[name] = jobs_by_id_[id] = std::make_shared<Job>(cluster_, id, name, peer->id);
  }
  Touch(*job);
  const auto add = [&](const PeerPtr& member) {
    job_ids_[member->id] = job->id();
    return job->Add(member, now);
  };
  absl::Status status = registration.has_rejoin_state()
                            ? job->Recall(registration.rejoin_state(), now)
                            : absl::OkStatus();
  if (status.ok()) status = add(peer);
  for (const PeerPtr& member : idle) {
    const bool declared = member->declared();
    if (const absl::Status refusal = add(member); !refusal.ok()) {
      Refuse(member, refusal, member->registration);
    } else if (declared) {
      job->AskToDeclare(*member);
    }
  }
  return status;
}

}  // namespace banyan::scheduler
