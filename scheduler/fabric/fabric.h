// The Fabric is the scheduler's view of the network: the topology, the state of its links and
// relays, every job's plan, and the ledger of grants. The scheduler owns one and calls it from one
// thread. It takes the time as an argument and does no I/O.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/ids.h"
#include "base/units.h"
#include "planning/discovery/network_map.h"
#include "planning/planner/network.h"
#include "planning/topology/topology.h"
#include "scheduler/fabric/arbiter.h"
#include "scheduler/fabric/job_plan.h"
#include "scheduler/fabric/planned_job.h"

namespace banyan::scheduler {

struct RoundRequest {
  // `upward` is false for a round in which workers only pull, which books just the way down.
  bool upward = true;
  // The job is in mid-round, holds a grant and needs the upward direction as well. The plan stays
  // as it is, and the answer never waits.
  bool widen = false;
  // `averages` is false where one worker at most sends, as in a broadcast. Pull trees suit that.
  bool averages = true;
  // `typical` is false for a round that says nothing of those to come.
  bool typical = true;
};

// An Admission is the answer to a job's request.
struct Admission {
  JobId job{};
  // With a share, every tree of the job's current plan may run at `share` times its rate. A job
  // that holds a grant may be told a lower share unasked: when its round is long overdue and
  // another job waits, when another job widens, or when a link or a relay has lost capacity. It may
  // be told a higher one when its rivals have gone.
  std::optional<double> share;
  // Without a share, the request waits for this reason, which is reported again only if it changes.
  std::string reason;
  // With an error, the request can never be served, and the job must end.
  absl::Status error;
};

struct LinkLoad {
  std::string from;
  std::string to;
  Rate capacity;  // Banyan may book this much.
  Rate booked;
  planning::LinkState state = planning::LinkState::kUp;
  std::optional<Rate> derated_from;
};

// A LinkTotal counts one direction of a link, since the topology or a link's state last changed.
struct LinkTotal {
  double reserved_bytes = 0;
  double carried_bytes = 0;
  std::optional<Rate> derated_to;
};

class Fabric {
 public:
  // Without a topology, and until its hosts have been learned, every node of a job hangs off one
  // switch that has no relay, and every request is granted at once: rates are then only weights.
  Fabric(std::optional<planning::Topology> topology, absl::Duration lease, uint64_t seed);
  ~Fabric();

  // Returns the topology's name for a worker's or shard's host, or an error that names the node.
  absl::StatusOr<std::string> ResolveHost(std::string_view node) const;
  // Does the same for a relay, which may run on any node of the topology.
  absl::StatusOr<std::string> ResolveRelay(std::string_view node) const;

  // The next four methods change a job's plan at its next reservation, never in mid-round.
  void AddRelay(std::string_view node, std::optional<Rate> throughput_cap);
  void RemoveRelay(std::string_view node);
  absl::Status SetLinkState(std::string_view a, std::string_view b, planning::LinkState state);
  // On an error, such as a host that a job uses being gone, the old topology stays in force.
  absl::Status ReplaceTopology(planning::Topology topology);

  // Drains a link that is up and seems cut, and returns whether there was one. The avoidance ends
  // when SetLinkState sets the link, or when a new topology closes or lacks it.
  bool AvoidLink(const std::string& a, const std::string& b);
  // Sets the link up if it is still avoided, and returns whether it was.
  bool StopAvoidingLink(const std::string& a, const std::string& b);

  // Learn and Derate also take effect at the next reservation. Learn is only for a fabric that was
  // given no topology.
  void Learn(planning::LearnedTopology learned);
  // Lowers what may be booked on one direction of a link. kUnlimited restores the link.
  void Derate(planning::ResourceId link, Rate limit);

  bool has_file() const { return has_file_; }
  // Whether the node's links have real rates.
  bool KnowsRatesAt(std::string_view node) const;
  // Returns the nodes to which the routes between the two lead first.
  std::set<std::string> FirstHops(std::string_view from, std::string_view to) const;
  // Whether one link joins the two, and is up.
  bool HasLinkUp(std::string_view a, std::string_view b) const;

  // Makes the job's first plan. It books nothing.
  absl::Status AddJob(JobId job, JobShape shape);
  // Forgets the job, its grant and its waiting request. An unknown job is ignored.
  void RemoveJob(JobId job);
  // The plan is valid until the next call that is not const.
  const JobPlan& plan(JobId job) const;
  bool HasPlan(JobId job) const { return jobs_.contains(job); }

  OneWayGain GainOfOneWay(JobId job) const {
    return jobs_.at(job).planned.GainOfOneWay(network_.get());
  }

  // Whether traffic without a grant may come at the cost of another's grant, or of the bursts that
  // measure a derated link between rounds.
  bool contested() const;
  // Returns PlannedJob::round_with_poor_shares, or nothing for an unknown job.
  std::optional<absl::Duration> RoundWithPoorShares(JobId job) const;
  // JobsOn returns the jobs that span hosts and have a process on one of these. JobsOver returns
  // the jobs whose plans use one of these links.
  std::set<JobId> JobsOn(const std::set<std::string>& hosts) const;
  std::set<JobId> JobsOver(const planning::Usage& links) const;
  bool AnyIsGranted(const std::set<JobId>& jobs) const;
  // Makes these jobs' requests wait, until Hold is called without them.
  void Hold(std::set<JobId> jobs, absl::Time now);

  // Asks for a round's bandwidth, giving up any grant that the job holds. Poll has the answer.
  void Request(JobId job, RoundRequest request, absl::Time now);
  void Renew(JobId job, absl::Time now);
  // Gives up the job's grant, or its place in the queue.
  void Release(JobId job, absl::Time now);

  // Expires leases and serves waiting requests. It is cheap when there is nothing to do.
  std::vector<Admission> Poll(absl::Time now);
  // Returns when Poll next has work, which is in the past if it has some now, and InfiniteFuture if
  // it has none.
  absl::Time NextDeadline() const;

  // Returns the summed rate of the job's trees under its grant, where it holds one.
  std::optional<Rate> Granted(JobId job) const;
  // Returns every direction of a link that is booked, derated or not up.
  std::vector<LinkLoad> Loads() const;

  // Counts a hop's bytes against the links that routing is assumed to take.
  void NoteCarried(std::string_view from, std::string_view to, uint64_t bytes);
  // Returns two totals for each of the topology's links: from `a` to `b`, and back.
  std::vector<LinkTotal> Totals() const;
  // The next two return null where nothing is known. Results are valid until the topology changes.
  const planning::Network* network() const { return network_.get(); }
  const planning::Topology* topology() const { return network_ ? &network_->topology() : nullptr; }

 private:
  struct Job {
    PlannedJob planned;
    // `waiting` is the request that has not been granted yet, and `reason` the last reason given.
    std::optional<RoundRequest> waiting;
    std::string reason;
  };

  Surroundings Around(JobId job, const JobShape& shape) const;
  void Rebook();
  void Install(planning::Topology topology);
  void InstallLinkState(planning::LinkId link, planning::LinkState state);
  void MarkPlansStale();
  void MarkRatesChanged();
  void Enqueue(JobId id, RoundRequest request, absl::Time now);
  void ReportWait(JobId id, std::string reason);
  std::string Explain(const Decision& decision) const;

  uint64_t seed_;
  bool has_file_;
  std::unique_ptr<planning::Network> network_;
  std::map<std::string, planning::LearnedTopology::Host, std::less<>> learned_hosts_;
  // The derated links are listed by their ends, in the direction of the traffic.
  std::map<std::pair<std::string, std::string>, Rate> limits_;
  // These relays have registered, with their caps.
  std::map<std::string, std::optional<Rate>> relays_;
  // The links that SetLinkState closed are keyed by their ends. They stay closed in a new topology.
  std::map<std::pair<std::string, std::string>, planning::LinkState> closed_links_;
  // These links are drained for AvoidLink alone, and would otherwise be up.
  std::set<std::pair<std::string, std::string>> avoided_links_;
  std::map<JobId, Job> jobs_;
  std::set<JobId> held_;
  bool rates_have_changed_ = false;  // Some link has been derated or learned, at any time.
  Arbiter arbiter_;
  std::vector<double> carried_bytes_;   // The counts are indexed by resource.
  std::map<JobId, Admission> answers_;  // These answers wait for the next Poll.
  // A link has been derated, and the ledger follows at the next request. Cutting the round that is
  // under way could only make it slower.
  bool ledger_is_stale_ = false;
  bool network_changed_ = false;  // The network has changed since the last Poll.
};

}  // namespace banyan::scheduler
