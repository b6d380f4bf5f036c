// This part of Scheduler helps to find out why a job does not start.
#include <algorithm>

#include "base/text.h"
#include "net/control/messages.h"
#include "net/io/address.h"
#include "net/wire/tree_part.h"
#include "scheduler/addressing.h"
#include "scheduler/scheduler.h"

namespace banyan::scheduler {
namespace {

constexpr size_t kMaxJobsNamed = 3;
constexpr size_t kMaxCheckupPaths = 4;

}  // namespace

std::vector<std::string> Scheduler::CluesFor(const Job& job) const {
  if (job.assembled()) return {};
  const Roster& own = job.roster();
  std::vector<std::string> clues;
  for (const auto& [name, other] : jobs_) {
    if (other.get() == &job || other->assembled() || clues.size() == kMaxJobsNamed) continue;
    const Roster& roster = other->roster();
    std::string who;
    if (roster.workers().empty()) {
      if (own.CountStarters() < own.options().shards() && !roster.servers().empty())
        who = "a `banyan server` on " + roster.servers().front()->node();
    } else if (const auto& [rank, worker] = *roster.workers().begin();
               own.AbsentRanks().Contains(rank)) {
      who = roster.Label(*worker);
    }
    if (who.empty()) continue;
    clues.push_back(absl::StrCat(who, " waits under the job name ", Quoted(name), ", and not ",
                                 Quoted(job.name()), "; if it belongs here, give both one --job"));
  }
  std::ranges::move(cluster_.refusals.Describe(job.name()), std::back_inserter(clues));
  return clues;
}

void Scheduler::OnCheckup(Peer& doctor, const proto::Checkup& checkup) {
  proto::SchedulerMessage message;
  if (checkup.trace_from().empty()) {
    *message.mutable_paths() = PathsFrom(checkup.as_member());
    return cluster_.outlet.Send(doctor.id, std::move(message));
  }
  const PeerPtr from = cluster_.probers.At(checkup.trace_from());
  const absl::StatusOr<std::string> host = from ? HopHost(from->registration, checkup.as_member())
                                                : absl::NotFoundError("its member has gone");
  if (!host.ok()) return cluster_.outlet.SendOutcome(doctor.id, host.status());
  doctor.awaits_trace = true;
  message.mutable_probe()->set_ticket(static_cast<uint64_t>(doctor.id));
  message.mutable_probe()->add_traces(
      net::JoinHostPort(*host, checkup.as_member().address().port()));
  cluster_.outlet.Send(from->id, std::move(message));
}

// The nodes are evenly spread over the order of their names, which mostly is that of their racks.
proto::CheckupPaths Scheduler::PathsFrom(const proto::Registration& doctor) const {
  proto::CheckupPaths answer;
  proto::Registration own = doctor;
  const absl::StatusOr<std::string> node = cluster_.fabric.ResolveHost(doctor.node());
  net::ToProto(node.status(), *answer.mutable_node_error());
  if (!node.ok()) return answer;
  answer.set_node(*node);
  own.set_node(*node);
  std::vector<std::string_view> others;
  for (const auto& [name, members] : cluster_.members) {
    if (name != *node) others.push_back(name);
  }
  const size_t count = std::min(others.size(), kMaxCheckupPaths);
  for (size_t index = 0; index < count; ++index) {
    const PeerPtr to = cluster_.probers.At(others[index * others.size() / count]);
    proto::CheckupPaths::Path& path = *answer.add_paths();
    path.set_node(to->node());
    const absl::StatusOr<net::DialTarget> target =
        ChooseHop(cluster_.fabric, {own, "this host", {}}, EndAt(*to, to->node()),
                  net::TransportChoice::kAuto);
    net::ToProto(target.status(), *path.mutable_error());
    if (target.ok()) path.set_target(net::EncodeTarget(*target));
  }
  return answer;
}

bool Scheduler::PassToDoctor(const proto::Probed& answer) {
  const auto doctor = peers_.find(MemberId{answer.ticket()});
  if (doctor == peers_.end() || !std::exchange(doctor->second->awaits_trace, false)) return false;
  proto::SchedulerMessage message;
  *message.mutable_probed() = answer;
  cluster_.outlet.Send(doctor->first, std::move(message));
  return true;
}

}  // namespace banyan::scheduler
