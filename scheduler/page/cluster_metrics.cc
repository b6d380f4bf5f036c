#include "scheduler/page/cluster_metrics.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "net/monitor/metrics.h"

namespace banyan::scheduler {
namespace {

// Prometheus keeps the label "job" for itself.
constexpr const char* kJob = "job_name";

void AddMember(net::Metrics& metrics, const std::string& job, const proto::Status::Member& member) {
  std::string role = absl::AsciiStrToLower(absl::StripPrefix(Role_Name(member.role()), "ROLE_"));
  if (member.standby() || member.spare()) role = member.standby() ? "standby" : "spare";
  const net::Metrics::Labels labels = {{kJob, job},
                                       {"role", role},
                                       {"index", absl::StrCat(member.index())},
                                       {"node", member.node()}};
  metrics.AddReport("member", labels, member.report());
}

void AddJob(net::Metrics& metrics, const proto::Status::Job& job) {
  const net::Metrics::Labels labels = {{kJob, job.name()}};
  metrics.Add("job_state", "1 for the state that the job is in.",
              net::With(labels, "state", job.state()), 1);
  metrics.Add("job_rounds_total", "Rounds that all workers have completed.", labels, job.rounds());
  metrics.Add("job_regroupings_total", "Faults and changes of members.", labels, job.regroupings());
  metrics.Add("job_granted_bytes_per_second", "The line rate that the job holds now.", labels,
              job.granted_bps() / 8);
  if (job.has_checkpoint())
    metrics.Add("job_checkpoint_rounds", "Rounds in the newest checkpoint.", labels,
                job.checkpoint());
  for (const proto::Status::Member& member : job.members()) AddMember(metrics, job.name(), member);
  if (const proto::Status::Member* slowest = SlowestWorker(job)) {
    metrics.Add("job_slowest_worker_rank", "The rank whose program takes longest for a round.",
                labels, slowest->index());
    metrics.Add("job_slowest_worker_seconds", "How long that is, in recent rounds.", labels,
                slowest->report().work().recent_compute_seconds());
  }
}

// The links that have never been used are left out, since a large fabric has very many. So are
// those of which nothing is known.
void AddLinks(net::Metrics& metrics, const planning::Topology& topology,
              const std::vector<LinkTotal>& totals) {
  for (size_t index = 0; index < totals.size(); ++index) {
    const planning::Link& link = topology.links()[index / 2];
    const auto [reserved, carried, derated_to] = totals[index];
    const bool plain = link.state == planning::LinkState::kUp && !derated_to;
    if ((reserved == 0 && carried == 0 && plain) || link.bookable <= Rate()) continue;
    const bool back = index % 2 == 1;
    const net::Metrics::Labels labels = {{"from", topology.name(back ? link.b : link.a)},
                                         {"to", topology.name(back ? link.a : link.b)}};
    metrics.Add("link_up", "0 for a link that is down or drained.", labels,
                link.state == planning::LinkState::kUp ? 1 : 0);
    metrics.Add("link_bookable_bytes_per_second", "The line rate that Banyan may book.", labels,
                derated_to.value_or(link.bookable).bytes_per_second());
    metrics.Add("link_derated", "1 for a link that has been found to deliver less than its rate.",
                labels, derated_to ? 1 : 0);
    metrics.Add("link_reserved_bytes_total", "Booked line rates, summed over time.", labels,
                reserved);
    metrics.Add("link_used_bytes_total", "Frames of hops, spread evenly over their routes.", labels,
                carried);
  }
}

}  // namespace

std::string ClusterMetrics(const Overview& overview) {
  const proto::Status& status = overview.status;
  net::Metrics metrics;
  metrics.Add("jobs", "Jobs that have not ended.", {}, status.jobs_size());
  metrics.Add("relays", "Relays that have registered.", {}, status.relays_size());
  metrics.Add("relays_missing", "Relays of the topology that have not.", {},
              status.missing_relays_size());
  for (const proto::Status::Member& relay : status.relays()) AddMember(metrics, "", relay);
  for (const proto::Status::Job& job : status.jobs()) AddJob(metrics, job);
  for (const proto::Status::Feed& feed : status.feeds()) {
    if (feed.has_version())
      metrics.Add("feed_version", "The newest version.", {{kJob, feed.name()}}, feed.version());
    for (const proto::Status::Member& member : feed.members())
      AddMember(metrics, feed.name(), member);
  }
  AddLinks(metrics, overview.topology, overview.totals);
  return metrics.Text();
}

}  // namespace banyan::scheduler
