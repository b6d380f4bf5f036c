// The part of Scheduler that takes members' reports, and says how the cluster stands.
#include <ranges>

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

void NoteTraffic(const Peer& peer, const proto::Report& report, Fabric& fabric) {
  absl::flat_hash_map<uint64_t, const proto::Report::Hop*> earlier;
  for (const proto::Report::Hop& hop : peer.report.hops()) earlier[hop.connection()] = &hop;
  for (const proto::Report::Hop& hop : report.hops()) {
    const auto known = earlier.find(hop.connection());
    const proto::Report::Hop& before =
        known == earlier.end() ? proto::Report::Hop::default_instance() : *known->second;
    const std::string_view child = NodeOfLabel(hop.to());
    fabric.NoteCarried(peer.node(), child, hop.sent_bytes() - before.sent_bytes());
    fabric.NoteCarried(child, peer.node(), hop.received_bytes() - before.received_bytes());
  }
}

}  // namespace

void Scheduler::OnReport(Peer& peer, const proto::Report& report) {
  // The first report of a member that has come back counts what it did in earlier sessions too.
  if (peer.reports++ > 0 || MemberId{peer.identity()} == peer.id) {
    NoteTraffic(peer, report, cluster_.fabric);
    if (const std::shared_ptr<Job> job = JobOf(peer)) job->OnReport(peer, report);
  }
  peer.report = report;
}

proto::Status Scheduler::Status() const {
  proto::Status status;
  for (const auto& [node, relay] : cluster_.relays) DescribeMember(*relay, *status.add_relays());
  for (const std::string& node : expected_relays_) {
    if (!cluster_.relays.contains(node)) status.add_missing_relays(node);
  }
  for (const auto& [name, job] : jobs_) job->Describe(*status.add_jobs());
  for (const std::shared_ptr<Job>& job : ended_jobs_) job->Describe(*status.add_ended_jobs());
  for (const auto& [name, entry] : feeds_) entry.feed->Describe(*status.add_feeds());
  for (const LinkLoad& load : cluster_.fabric.Loads()) {
    proto::Status::Link& link = *status.add_links();
    link.set_from(load.from);
    link.set_to(load.to);
    link.set_capacity_bps(load.capacity.bits_per_second());
    link.set_booked_bps(load.booked.bits_per_second());
    link.set_state(planning::LinkStateName(load.state));
  }
  return status;
}

void Scheduler::WithOverview(absl::Time real, std::function<void(Overview)> then) {
  const absl::Time now = clock_.Read(real);
  WithFreshReports(now, [this, now, then = std::move(then)] {
    const Fabric& fabric = cluster_.fabric;
    Overview overview{.at = now, .status = Status(), .totals = fabric.Totals()};
    if (fabric.topology() != nullptr) overview.topology = *fabric.topology();
    for (const auto& [name, job] : jobs_) {
      Overview::Job& shown = overview.jobs[name];
      shown.history = job->history();
      if (fabric.HasPlan(job->id())) shown.trees = FirstTrees(fabric.plan(job->id()));
    }
    then(std::move(overview));
  });
}

}  // namespace banyan::scheduler
