#include "scheduler/fabric/fabric.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/planner/cut_bound.h"
#include "planning/planner/refusal.h"
#include "planning/planner/routes.h"

namespace banyan::scheduler {
namespace {

constexpr double kMinWeight = 1e-6;
constexpr double kGreatestWeight = 1e6;

// Returns the same links and relays in another network's numbering. Those that it lacks are
// dropped.
planning::Usage Translate(const planning::Usage& usage, const planning::Network& from,
                          const planning::Network& to) {
  const auto find = [&](planning::NodeId node) {
    return to.topology().FindNode(from.topology().name(node));
  };
  std::vector<planning::Use> uses;
  for (const auto [resource, copies] : usage) {
    const std::optional<planning::NodeId> a = find(from.From(resource));
    if (!a) continue;
    if (!from.IsLink(resource)) {
      uses.push_back({to.RelayResource(*a), copies});
    } else if (const std::optional<planning::NodeId> b = find(from.To(resource))) {
      if (const auto link = to.LinkResource(*a, *b)) uses.push_back({*link, copies});
    }
  }
  return planning::Merge(std::move(uses));
}

std::optional<planning::LinkId> FindLink(const planning::Topology& topology,
                                         const std::pair<std::string, std::string>& ends) {
  const std::optional<planning::NodeId> a = topology.FindNode(ends.first);
  const std::optional<planning::NodeId> b = topology.FindNode(ends.second);
  return a && b ? topology.FindLink(*a, *b) : std::nullopt;
}

std::set<std::string> HostsOf(const JobShape& shape) {
  std::set<std::string> hosts(shape.shard_nodes.begin(), shape.shard_nodes.end());
  hosts.insert(shape.worker_nodes.begin(), shape.worker_nodes.end());
  hosts.erase("");
  return hosts;
}

// Refuses a job that could not run even with every link up and a relay on every node.
absl::Status CheckPossible(planning::Topology topology, const JobShape& shape) {
  BANYAN_ASSIGN_OR_RETURN(planning::Demand demand, DemandOf(topology, shape));
  for (planning::LinkId link = 0; link < topology.links().size(); ++link) {
    topology.SetLinkState(link, planning::LinkState::kUp);
  }
  planning::Network network(std::move(topology));
  for (planning::NodeId node = 0; node < network.topology().nodes().size(); ++node)
    network.AddRelay(node);
  // The whole rate passes from the shards to each worker, and between any two workers.
  const planning::Demand between_workers{.sources = {demand.receivers.front().node},
                                         .receivers = demand.receivers};
  for (const planning::Demand* flow : {&std::as_const(demand), &between_workers}) {
    const planning::Cut cut = planning::ThinnestCut(network, *flow, network.capacities());
    if (cut.rate > Rate() && cut.rate < shape.min_rate * (1 - 1e-9)) {
      return WithContext(planning::CutTooThin(network, cut, shape.min_rate),
                         "the minimum rate is impossible");
    }
  }
  for (const planning::NodeId source : demand.sources) demand.receivers.push_back({source});
  demand.sources.resize(1);
  const planning::Cut cut = planning::ThinnestCut(network, demand, network.capacities());
  return cut.rate > Rate() ? absl::OkStatus()
                           : planning::Unreachable(network, demand.sources.front(), cut.receiver);
}

}  // namespace

Fabric::Fabric(std::optional<planning::Topology> topology, absl::Duration lease, uint64_t seed)
    : seed_(seed), has_file_(topology.has_value()), arbiter_({}, lease) {
  if (topology) Install(*std::move(topology));
}

Fabric::~Fabric() = default;

absl::StatusOr<std::string> Fabric::ResolveHost(std::string_view node) const {
  if (!has_file_) return std::string(node);
  BANYAN_ASSIGN_OR_RETURN(const planning::NodeId id, network_->topology().ResolveHost(node));
  return network_->topology().name(id);
}

absl::StatusOr<std::string> Fabric::ResolveRelay(std::string_view node) const {
  if (!has_file_) return std::string(node);
  BANYAN_ASSIGN_OR_RETURN(const planning::NodeId id, network_->topology().Resolve(node));
  return network_->topology().name(id);
}

void Fabric::AddRelay(std::string_view node, std::optional<Rate> throughput_cap) {
  if (throughput_cap && *throughput_cap <= Rate()) throughput_cap.reset();
  if (!has_file_) return;
  relays_[std::string(node)] = throughput_cap;
  if (const std::optional<planning::NodeId> id = network_->topology().FindNode(node)) {
    network_->AddRelay(*id, throughput_cap);
    const planning::ResourceId resource = network_->RelayResource(*id);
    if (network_->capacities()[resource] != arbiter_.ledger().capacities()[resource]) Rebook();
    MarkPlansStale();
  }
}

void Fabric::RemoveRelay(std::string_view node) {
  if (relays_.erase(std::string(node)) == 0) return;
  if (const std::optional<planning::NodeId> id = network_->topology().FindNode(node)) {
    network_->RemoveRelay(*id);
    MarkPlansStale();
  }
}

absl::Status Fabric::SetLinkState(std::string_view a, std::string_view b,
                                  planning::LinkState state) {
  if (!has_file_) {
    return absl::FailedPreconditionError("the scheduler knows no links; start it with --topology");
  }
  const planning::Topology& topology = network_->topology();
  BANYAN_ASSIGN_OR_RETURN(const planning::NodeId from, topology.Resolve(a));
  BANYAN_ASSIGN_OR_RETURN(const planning::NodeId to, topology.Resolve(b));
  const std::optional<planning::LinkId> link = topology.FindLink(from, to);
  if (!link) return Invalid("the topology has no link between ", Quoted(a), " and ", Quoted(b));
  const std::pair<std::string, std::string> ends =
      std::minmax(topology.name(from), topology.name(to));
  if (state == planning::LinkState::kUp) {
    closed_links_.erase(ends);
  } else {
    closed_links_[ends] = state;
  }
  avoided_links_.erase(ends);
  InstallLinkState(*link, state);
  return absl::OkStatus();
}

bool Fabric::AvoidLink(const std::string& a, const std::string& b) {
  const auto link = has_file_ ? FindLink(network_->topology(), {a, b}) : std::nullopt;
  if (!link || !HasLinkUp(a, b)) return false;
  avoided_links_.insert(std::minmax(a, b));
  InstallLinkState(*link, planning::LinkState::kDrained);
  return true;
}

bool Fabric::StopAvoidingLink(const std::string& a, const std::string& b) {
  if (avoided_links_.erase(std::minmax(a, b)) == 0) return false;
  if (const auto link = FindLink(network_->topology(), {a, b}))
    InstallLinkState(*link, planning::LinkState::kUp);
  return true;
}

void Fabric::InstallLinkState(planning::LinkId link, planning::LinkState state) {
  if (network_->topology().links()[link].state == state) return;
  planning::Topology topology = network_->topology();
  topology.SetLinkState(link, state);
  Install(std::move(topology));
}

bool Fabric::HasLinkUp(std::string_view a, std::string_view b) const {
  const std::optional<planning::ResourceId> link =
      network_ != nullptr ? network_->LinkResource(a, b) : std::nullopt;
  return link && network_->LinkOf(*link).state == planning::LinkState::kUp;
}

bool Fabric::KnowsRatesAt(std::string_view node) const {
  const auto learned = learned_hosts_.find(node);
  return has_file_ || (learned != learned_hosts_.end() && learned->second.exact);
}

std::set<std::string> Fabric::FirstHops(std::string_view from, std::string_view to) const {
  std::set<std::string> nodes;
  if (network_ == nullptr) return nodes;
  for (const planning::Use& use : network_->PathBetween(from, to)) {
    if (const auto [near, far] = network_->Ends(use.resource); near == from) nodes.insert(far);
  }
  return nodes;
}

absl::Status Fabric::ReplaceTopology(planning::Topology topology) {
  for (const auto& [id, job] : jobs_) {
    const JobShape& shape = job.planned.shape();
    BANYAN_RETURN_IF_ERROR(
        WithContext(CheckPossible(topology, shape),
                    absl::StrCat("job ", Quoted(shape.name), " could not go on")));
  }
  for (const auto& [ends, state] : closed_links_) {
    if (const auto link = FindLink(topology, ends)) topology.SetLinkState(*link, state);
  }
  for (const auto& ends : std::exchange(avoided_links_, {})) {
    const std::optional<planning::LinkId> link = FindLink(topology, ends);
    if (!link || topology.links()[*link].state != planning::LinkState::kUp) continue;
    topology.SetLinkState(*link, planning::LinkState::kDrained);
    avoided_links_.insert(ends);
  }
  Install(std::move(topology));
  return absl::OkStatus();
}

void Fabric::Learn(planning::LearnedTopology learned) {
  learned_hosts_ = std::move(learned.hosts);
  limits_.clear();
  Install(std::move(learned.topology));
  MarkRatesChanged();
}

void Fabric::Derate(planning::ResourceId link, Rate limit) {
  network_->Derate(link, limit);
  const std::pair<std::string, std::string> ends = network_->Ends(link);
  if (network_->IsDerated(link)) {
    limits_[ends] = limit;
  } else {
    limits_.erase(ends);
  }
  ledger_is_stale_ = true;
  MarkRatesChanged();
}

void Fabric::MarkRatesChanged() {
  for (auto& [id, job] : jobs_) job.planned.RatesChanged();
  rates_have_changed_ = network_changed_ = true;
}

void Fabric::Rebook() {
  ledger_is_stale_ = false;
  arbiter_.Rebase(network_->capacities(), [](const planning::Usage& usage) { return usage; });
}

void Fabric::Install(planning::Topology topology) {
  const std::unique_ptr<planning::Network> old =
      std::exchange(network_, std::make_unique<planning::Network>(std::move(topology)));
  for (const auto& [node, cap] : relays_) {
    if (const auto id = network_->topology().FindNode(node)) network_->AddRelay(*id, cap);
  }
  std::erase_if(limits_, [&](const auto& entry) {
    const std::optional<planning::ResourceId> link =
        network_->LinkResource(entry.first.first, entry.first.second);
    if (link) network_->Derate(*link, entry.second);
    return !link || !network_->IsDerated(*link);
  });
  const auto translate = [&](const planning::Usage& usage) {
    return old == nullptr ? planning::Usage() : Translate(usage, *old, *network_);
  };
  arbiter_.Rebase(network_->capacities(), translate);
  carried_bytes_.assign(network_->capacities().size(), 0);
  for (auto& [id, job] : jobs_) job.planned.Renumber(translate);
  MarkPlansStale();
}

void Fabric::MarkPlansStale() {
  for (auto& [id, job] : jobs_) job.planned.NetworkChanged();
  network_changed_ = true;
}

Surroundings Fabric::Around(JobId job, const JobShape& shape) const {
  bool booked = true;
  if (!has_file_) {
    const auto first = learned_hosts_.find(shape.shard_nodes.front());
    const auto is_known = [&](const std::string& node) {
      const auto host = learned_hosts_.find(node);
      return host != learned_hosts_.end() && host->second.region == first->second.region;
    };
    if (!shape.fits_probes || first == learned_hosts_.end() ||
        !std::ranges::all_of(HostsOf(shape), is_known))
      return {};
    booked = first->second.exact;
  }
  return {.network = network_.get(),
          .booked = booked,
          .learned = !has_file_,
          .derated = !limits_.empty(),
          .others = [this, job] {
            std::vector<Rate> load(network_->capacities().size());
            for (const auto& [id, other] : jobs_) {
              if (id != job) other.planned.AddPlannedLoad(load);
            }
            return load;
          }};
}

absl::Status Fabric::AddJob(JobId job, JobShape shape) {
  if (jobs_.contains(job)) return absl::AlreadyExistsError("the job has been planned already");
  if (shape.worker_nodes.empty() || shape.shard_nodes.empty()) {
    return Invalid("a job needs at least one worker and one shard");
  }
  if (std::isnan(shape.weight) || shape.weight < kMinWeight || shape.weight > kGreatestWeight) {
    return Invalid("a job's weight must lie between ", kMinWeight, " and ", kGreatestWeight,
                   ", and is ", shape.weight);
  }
  if (!std::isfinite(shape.min_rate.bits_per_second()) || shape.min_rate < Rate()) {
    return Invalid("a job's minimum rate must be finite and not negative");
  }
  // Probes are too rough to refuse a job by.
  if (!has_file_) shape.min_rate = Rate();
  if (shape.min_rate > Rate()) {
    BANYAN_RETURN_IF_ERROR(CheckPossible(network_->topology(), shape));
  }
  const uint64_t seed = seed_ + 0x9e3779b97f4a7c15 * static_cast<uint64_t>(job);
  const Surroundings surroundings = Around(job, shape);
  BANYAN_ASSIGN_OR_RETURN(PlannedJob planned,
                          PlannedJob::Create(std::move(shape), seed, surroundings));
  // A job that regroups brings shares that may have been chosen for other rates.
  if (rates_have_changed_ && planned.shape().upward && !planned.shape().shares.empty())
    planned.RatesChanged();
  for (auto& [id, other] : jobs_) other.planned.NeighboursChanged();
  jobs_.emplace(job, Job{.planned = std::move(planned)});
  return absl::OkStatus();
}

void Fabric::RemoveJob(JobId job) {
  if (jobs_.erase(job) == 0) return;
  arbiter_.Remove(job);
  answers_.erase(job);
  for (auto& [id, other] : jobs_) other.planned.NeighboursChanged();
}

const JobPlan& Fabric::plan(JobId job) const { return jobs_.at(job).planned.plan(); }

bool Fabric::contested() const {
  if (!limits_.empty()) return true;
  return std::ranges::count_if(
             jobs_, [](const auto& entry) { return entry.second.planned.plan().booked; }) > 1;
}

std::optional<absl::Duration> Fabric::RoundWithPoorShares(JobId job) const {
  const auto entry = jobs_.find(job);
  return entry == jobs_.end() ? std::nullopt : entry->second.planned.round_with_poor_shares();
}

std::set<JobId> Fabric::JobsOn(const std::set<std::string>& hosts) const {
  const auto is_among = [&](const std::string& host) { return hosts.contains(host); };
  std::set<JobId> found;
  for (const auto& [id, job] : jobs_) {
    const std::set<std::string> own = HostsOf(job.planned.shape());
    if (own.size() > 1 && std::ranges::any_of(own, is_among)) found.insert(id);
  }
  return found;
}

std::set<JobId> Fabric::JobsOver(const planning::Usage& links) const {
  std::set<JobId> found;
  for (const auto& [id, job] : jobs_) {
    if (job.planned.UsesAny(links)) found.insert(id);
  }
  return found;
}

bool Fabric::AnyIsGranted(const std::set<JobId>& jobs) const {
  return std::ranges::any_of(jobs, [&](JobId job) { return Granted(job).has_value(); });
}

void Fabric::Hold(std::set<JobId> jobs, absl::Time now) {
  if (jobs == held_) return;
  const std::set<JobId> before = std::exchange(held_, std::move(jobs));
  arbiter_.SetTime(now);
  for (const auto& [id, job] : jobs_) {
    if (job.waiting && held_.contains(id) != before.contains(id)) Enqueue(id, *job.waiting, now);
  }
}

void Fabric::Request(JobId job, RoundRequest request, absl::Time now) {
  arbiter_.SetTime(now);
  const auto entry = jobs_.find(job);
  if (entry == jobs_.end()) {
    answers_[job] = {.job = job, .error = absl::NotFoundError("the job has no plan")};
    return;
  }
  PlannedJob& planned = entry->second.planned;
  if (request.typical) planned.NoteRound((request.upward || request.widen) && request.averages);
  answers_.erase(job);
  entry->second.reason.clear();
  if (request.widen) {
    if (ledger_is_stale_) Rebook();
    entry->second.waiting.reset();
    arbiter_.Widen(job, planned.ClaimFor(true, network_.get()), now);
  } else {
    entry->second.waiting = request;
    Enqueue(job, request, now);
  }
}

// A job that has no usable plan waits outside the queue, for a link or a relay to come back.
void Fabric::Enqueue(JobId id, RoundRequest request, absl::Time now) {
  if (held_.contains(id)) return arbiter_.Release(id, now);
  if (ledger_is_stale_) Rebook();
  PlannedJob& planned = jobs_.at(id).planned;
  absl::Status status = planned.Refresh(Around(id, planned.shape()));
  if (status.ok()) {
    Claim claim = planned.ClaimFor(request.upward, network_.get());
    // A job runs slowly on a derated link, as it would if nobody had noticed, and does not wait.
    if (!limits_.empty()) claim.minimum = std::min(claim.minimum, claim.ceiling);
    if (claim.ceiling >= claim.minimum * (1 - 1e-6)) {
      arbiter_.Request(id, std::move(claim), now);
      return;
    }
    status = WithContext(
        planning::BottleneckFull(
            *network_, planning::HeadroomFor(*claim.usage, network_->capacities()), claim.minimum),
        "with the links and relays that are up, the minimum rate is out of reach");
  }
  arbiter_.Release(id, now);
  ReportWait(id, std::string(status.message()));
}

void Fabric::ReportWait(JobId id, std::string reason) {
  Job& job = jobs_.at(id);
  if (job.reason == reason) return;
  job.reason = reason;
  answers_[id] = {.job = id, .reason = std::move(reason)};
}

std::string Fabric::Explain(const Decision& decision) const {
  const Rate minimum = jobs_.at(decision.job).planned.shape().min_rate;
  return absl::StrCat(
      minimum > Rate() ? absl::StrCat("its minimum of ", FormatRate(minimum)) : "its share",
      " does not fit on ", network_->Describe(decision.resource),
      decision.rival
          ? absl::StrCat(", where job ", Quoted(jobs_.at(*decision.rival).planned.shape().name),
                         " came first")
          : "");
}

void Fabric::Renew(JobId job, absl::Time now) { arbiter_.Renew(job, now); }

void Fabric::Release(JobId job, absl::Time now) {
  arbiter_.SetTime(now);
  arbiter_.Release(job, now);
  answers_.erase(job);
  if (const auto entry = jobs_.find(job); entry != jobs_.end()) entry->second.waiting.reset();
}

std::vector<Admission> Fabric::Poll(absl::Time now) {
  arbiter_.SetTime(now);
  if (std::exchange(network_changed_, false)) {
    for (const auto& [id, job] : jobs_) {
      if (job.waiting && job.planned.stale()) Enqueue(id, *job.waiting, now);
    }
  }
  for (const Decision& decision : arbiter_.Serve(now)) {
    if (!decision.rate) {
      ReportWait(decision.job, Explain(decision));
      continue;
    }
    Job& job = jobs_.at(decision.job);
    job.waiting.reset();
    const double share = *decision.rate / job.planned.rate();
    answers_[decision.job] = {.job = decision.job,
                              .share = std::abs(share - 1) < 1e-12 ? 1 : share};
  }
  std::vector<Admission> admissions;
  for (auto& [id, answer] : std::exchange(answers_, {})) admissions.push_back(std::move(answer));
  return admissions;
}

absl::Time Fabric::NextDeadline() const {
  return network_changed_ || !answers_.empty() ? absl::UnixEpoch() : arbiter_.NextDeadline();
}

std::optional<Rate> Fabric::Granted(JobId job) const {
  const Booking* booking = arbiter_.ledger().Find(job);
  return booking == nullptr ? std::nullopt : std::optional(booking->rate);
}

std::vector<LinkLoad> Fabric::Loads() const {
  std::vector<LinkLoad> loads;
  if (network_ == nullptr) return loads;
  for (planning::ResourceId link = 0; network_->IsLink(link); ++link) {
    const Rate booked = arbiter_.ledger().booked()[link];
    const planning::LinkState state = network_->LinkOf(link).state;
    const bool derated = network_->IsDerated(link);
    if (booked <= Rate() && state == planning::LinkState::kUp && !derated) continue;
    const auto [from, to] = network_->Ends(link);
    loads.push_back({from, to, network_->capacities()[link], booked, state,
                     derated ? std::optional(network_->LinkOf(link).bookable) : std::nullopt});
  }
  return loads;
}

void Fabric::NoteCarried(std::string_view from, std::string_view to, uint64_t bytes) {
  if (network_ == nullptr || bytes == 0 || from == to) return;
  for (const auto [resource, copies] : network_->PathBetween(from, to))
    carried_bytes_[resource] += copies * static_cast<double>(bytes);
}

std::vector<LinkTotal> Fabric::Totals() const {
  std::vector<LinkTotal> totals;
  for (planning::ResourceId link = 0; network_ != nullptr && network_->IsLink(link); ++link) {
    totals.push_back({arbiter_.ledger().ReservedBits(link) / 8, carried_bytes_[link]});
    if (network_->IsDerated(link)) totals.back().derated_to = network_->capacities()[link];
  }
  return totals;
}

}  // namespace banyan::scheduler
