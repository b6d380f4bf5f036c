// This part of Scheduler takes members' reports, and says how the cluster stands.
#include <ranges>

#include "base/text.h"
#include "planning/topology/file_lines.h"
#include "scheduler/plan_signer.h"
#include "scheduler/scheduler.h"

namespace banyan::scheduler {
namespace {

constexpr size_t kMaxVerticesShown = 20'000;

std::vector<JobTree> FirstTrees(const JobPlan& plan) {
  std::vector<JobTree> trees;
  size_t vertices = 0;
  for (const JobTree& tree : plan.trees | std::views::join) {
    vertices += tree.vertices.size();
    if (vertices > kMaxVerticesShown) break;
    trees.push_back(tree);
  }
  return trees;
}

// Returns what has left the peer's node since its last report.
std::vector<proto::Report::Outflow> NewOutflows(const Peer& peer, const proto::Report& report) {
  absl::flat_hash_map<uint64_t, const proto::Report::Outflow*> earlier;
  for (const proto::Report::Outflow& each : peer.report.outflows())
    earlier[each.connection()] = &each;
  std::vector<proto::Report::Outflow> outflows;
  for (proto::Report::Outflow each : report.outflows()) {
    if (const auto known = earlier.find(each.connection()); known != earlier.end()) {
      const proto::Report::Outflow& before = *known->second;
      each.set_delivered_bytes(each.delivered_bytes() -
                               std::min(each.delivered_bytes(), before.delivered_bytes()));
      each.set_stalled_seconds(each.stalled_seconds() - before.stalled_seconds());
    }
    if (each.to() != peer.node() && (each.delivered_bytes() > 0 || each.stalled_seconds() > 0))
      outflows.push_back(std::move(each));
  }
  return outflows;
}

// Hosts that are neither in a file nor probed hang off a switch of their own, so that the page can
// show their traffic.
void AddUnknownHosts(const MembersByNode& members, Overview& overview) {
  planning::Topology& topology = overview.topology;
  std::map<std::string_view, std::array<LinkTotal, 2>> totals;
  for (const auto& [node, peers] : members) {
    if (!topology.FindNode(node)) totals[node];
  }
  if (totals.empty()) return;
  for (const auto& [node, peers] : members) {
    for (const PeerPtr& peer : peers) {
      for (const proto::Report::Outflow& each : peer->report.outflows()) {
        if (each.to() == node) continue;
        const auto bytes = static_cast<double>(each.delivered_bytes());
        if (totals.contains(node)) totals[node][0].carried_bytes += bytes;
        if (totals.contains(each.to())) totals[each.to()][1].carried_bytes += bytes;
      }
    }
  }
  const absl::StatusOr<planning::NodeId> hub =
      topology.AddNode("the network", planning::NodeKind::kSwitch);
  for (const auto& [node, both] : totals) {
    const absl::StatusOr<planning::NodeId> host =
        topology.AddNode(std::string(node), planning::NodeKind::kHost);
    if (hub.ok() && host.ok() && topology.AddLink({*host, *hub}).ok())
      overview.totals.insert(overview.totals.end(), both.begin(), both.end());
  }
}

}  // namespace

void Scheduler::OnReport(Peer& peer, const proto::Report& report, absl::Time now) {
  // The first report of a member that has come back counts what it did in earlier sessions too.
  if (peer.reports++ > 0 || MemberId{peer.identity()} == peer.id) {
    const std::vector<proto::Report::Outflow> outflows = NewOutflows(peer, report);
    for (const proto::Report::Outflow& each : outflows)
      cluster_.fabric.NoteCarried(peer.node(), each.to(), each.delivered_bytes());
    cluster_.steering.OnReport(peer, report, outflows, now);
    if (const std::shared_ptr<Job> job = JobOf(peer)) job->OnReport(peer, report);
  }
  peer.report = report;
}

std::vector<std::string> Scheduler::NetworkNotes() const {
  std::vector<std::string> notes = cluster_.steering.Notes();
  if (std::optional<std::string> note = wiring_.Note()) notes.push_back(*std::move(note));
  std::ranges::move(cluster_.explorer.Notes(), std::back_inserter(notes));
  return notes;
}

absl::StatusOr<std::string> Scheduler::DescribeNetwork() const {
  const planning::Topology* const topology = cluster_.fabric.topology();
  const std::vector<std::string> notes = NetworkNotes();
  if (topology == nullptr || topology->nodes().empty()) {
    return absl::FailedPreconditionError(
        !cluster_.options.discovery ? "the scheduler was started with --no-discovery"
        : !notes.empty() ? Printable(notes.back())
                         : "the scheduler has learned nothing. It needs members on two machines or "
                           "more that use TCP: start a job, or `banyan relay` on each host");
  }
  std::string text = cluster_.fabric.has_file() ? "# This is the scheduler's own file.\n" : "";
  for (const std::string& note : notes) absl::StrAppend(&text, "# ", Printable(note), "\n");
  return text + planning::TopologyText(*topology);
}

proto::Status Scheduler::Status() const {
  proto::Status status;
  for (const auto& [node, relay] : cluster_.relays) DescribeMember(*relay, *status.add_relays());
  for (const std::string& node : expected_relays_) {
    if (!cluster_.relays.contains(node)) status.add_missing_relays(node);
  }
  for (const auto& [name, job] : jobs_) job->Describe(*status.add_jobs());
  for (const auto& [name, world] : worlds_) world.Describe(*status.add_jobs());
  for (const std::shared_ptr<Job>& job : ended_jobs_) job->Describe(*status.add_ended_jobs());
  for (const auto& [name, entry] : feeds_) entry.feed->Describe(*status.add_feeds());
  for (const LinkLoad& load : cluster_.fabric.Loads()) {
    proto::Status::Link& link = *status.add_links();
    link.set_from(load.from);
    link.set_to(load.to);
    link.set_capacity_bps(load.capacity.bits_per_second());
    link.set_booked_bps(load.booked.bits_per_second());
    link.set_state(planning::LinkStateName(load.state));
    if (load.derated_from) link.set_derated_from_bps(load.derated_from->bits_per_second());
  }
  for (std::string& note : NetworkNotes()) status.add_network_notes(std::move(note));
  return status;
}

void Scheduler::WithOverview(absl::Time real, std::function<void(Overview)> then) {
  const absl::Time now = clock_.Read(real);
  WithFreshReports(now, [this, now, then = std::move(then)] {
    const Fabric& fabric = cluster_.fabric;
    Overview overview{.at = now, .status = Status(), .totals = fabric.Totals()};
    if (fabric.topology() != nullptr) overview.topology = *fabric.topology();
    AddUnknownHosts(cluster_.members, overview);
    for (const auto& [name, job] : jobs_) {
      Overview::Job& shown = overview.jobs[name];
      shown.history = job->history();
      if (!fabric.HasPlan(job->id())) continue;
      shown.trees = FirstTrees(fabric.plan(job->id()));
      shown.booked = fabric.plan(job->id()).booked;
    }
    for (const auto& [name, world] : worlds_) {
      Overview::Job& shown = overview.jobs[name];
      if (const JobPlan* const plan = world.FirstPlan()) {
        shown.trees = FirstTrees(*plan);
        shown.booked = plan->booked;
      }
    }
    then(std::move(overview));
  });
}

}  // namespace banyan::scheduler
