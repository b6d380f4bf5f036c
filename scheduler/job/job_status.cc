// This part of Job says how the job stands, for the status and for a wait that is long.
#include <algorithm>
#include <functional>

#include "absl/strings/str_join.h"
#include "base/collect.h"
#include "net/control/registration.h"
#include "net/io/address.h"
#include "scheduler/job/job.h"

namespace banyan::scheduler {
namespace {

// A worker is slow above twice the median, and far enough above the median to be no noise.
double SlowSeconds(const absl::btree_map<Rank, PeerPtr>& workers) {
  std::vector<double> seconds = Collect(workers, [](const auto& entry) {
    return entry.second->report.work().recent_compute_seconds();
  });
  std::ranges::sort(seconds);
  const double median = seconds.empty() ? 0 : seconds[(seconds.size() - 1) / 2];
  return std::max(2 * median, median + 0.005);
}

// Adds what an operator should know beside a job's state.
void AddNotes(const Roster& roster, const Regrouping& regrouping, std::string& detail) {
  const auto add = [&](std::string_view note) {
    absl::StrAppend(&detail, detail.empty() ? "" : "; ", note);
  };
  if (regrouping.stage() == Regrouping::Stage::kRunning && !roster.AbsentRanks().empty())
    add(roster.DescribeLostWorkers());
  if (regrouping.resharding().wanted()) add("its shards will change between two rounds");
}

}  // namespace

void Job::OnStall(const Peer& waiter, const proto::Stall& stall, std::vector<std::string> clues) {
  if (outcome_ || !Has(waiter)) return;
  const std::string wait = !assembled_ ? "the join"
                           : stall.wait() == proto::Stall::WAIT_ROUND
                               ? absl::StrCat("round ", stall.number())
                           : stall.wait() == proto::Stall::WAIT_BARRIER ? "a barrier"
                                                                        : "the declaration";
  clues.insert(clues.begin(), DescribeStall(waiter, stall));
  const std::string cause = absl::StrJoin(clues, "; ");
  if (stall.goes_on_after_ms() > 0) {
    proto::SchedulerMessage message;
    message.set_notice(absl::StrCat(
        "has waited ", absl::FormatDuration(absl::Milliseconds(stall.goes_on_after_ms())), " for ",
        wait, ": ", cause));
    return job_.cluster.outlet.Send(waiter.id, std::move(message));
  }
  const absl::Status late = absl::DeadlineExceededError(
      absl::StrCat(wait, " timed out after ",
                   absl::FormatDuration(absl::Milliseconds(waiter.registration.timeout_ms())),
                   " at rank ", waiter.rank(), ": ", cause));
  if (!IsOutsider(waiter, stall)) return Fail(late);
  job_.SendEnded(waiter, late);
  OnLost(waiter, "gave up");
}

// A worker that has yet to be let in may time out without failing the others.
bool Job::IsOutsider(const Peer& waiter, const proto::Stall& stall) const {
  const net::IndexSet ranks = net::RanksOf(job_.membership);
  if (regrouping_.stage() == Stage::kRunning && !ranks.Contains(waiter.rank())) return true;
  return stall.wait() == proto::Stall::WAIT_DECLARE && job_.seeded &&
         regrouping_.stage() != Stage::kWaiting && job_.membership.has_veterans() &&
         ranks.Without(net::IndexSet::Of(waiter.rank())).size() >=
             job_.roster.options().workers_to_continue();
}

std::string Job::DescribeStall(const Peer& waiter, const proto::Stall& stall) const {
  const Roster& roster = job_.roster;
  if (!assembled_) return roster.DescribeMissing();
  if (regrouping_.stage() == Stage::kNotBegun) {
    const net::IndexSet undeclared = roster.RanksWhere(std::not_fn(&Peer::declared));
    return undeclared.empty() ? roster.DescribeLostWorkers()
                              : roster.Describe(undeclared) + " did not declare";
  }
  if (waiter.unreachable.backoff.term() > absl::ZeroDuration() && IsOutsider(waiter, stall))
    return "no data reaches it, so the job goes on without it";
  if (regrouping_.is_prompt() && !hop_failures_.cause().empty()) return hop_failures_.cause();
  if (std::string wait = regrouping_.DescribeWait(); !wait.empty()) return wait;
  if (saves_.busy() && DrainDeadline() != absl::InfiniteFuture()) return saves_.DescribeWait();
  if (!hop_failures_.cause().empty()) return hop_failures_.cause();
  if (!trees_.waiting_reason().empty())
    return "it is waiting for bandwidth: " + trees_.waiting_reason();
  if (std::string cause = roster.DescribeStall(stall, waiter); !cause.empty()) return cause;
  return stall.detail().empty() ? "every member answers, but no data reaches this worker"
                                : stall.detail();
}

void Job::OnReport(const Peer& from, const proto::Report& report) {
  const auto& workers = job_.roster.workers();
  if (!workers.empty() && workers.begin()->second.get() == &from)
    history_.Add(from.report.work(), report.work());
}

void Job::Describe(proto::Status::Job& out) const {
  const Roster& roster = job_.roster;
  const Stage stage = regrouping_.stage();
  out.set_name(name());
  out.set_attempt(roster.terms().attempt());
  const net::JobOptions& options = roster.options();
  out.set_workers(options.workers());
  out.set_shards(roster.shards.empty() ? options.shards() : roster.shards.size());
  out.set_routing(RoutingName(options.routing()));
  out.set_compression(options.compression());
  out.set_epoch(job_.epoch);
  out.set_rounds(job_.rounds);
  out.set_regroupings(regrouping_.count() - std::min<uint64_t>(regrouping_.count(), 1));
  if (outcome_) {
    out.set_state(outcome_->ok() ? "finished" : "failed");
    out.set_detail(outcome_->message());
  } else if (stage == Stage::kRunning) {
    out.set_state(trees_.waiting_reason().empty() ? "running" : "waiting");
    out.set_detail(trees_.waiting_reason().empty() ? saves_.DescribeWait()
                                                   : trees_.waiting_reason());
  } else if (assembled_) {
    out.set_state(stage == Stage::kWaiting ? "waiting"
                  : job_.has_membership()  ? "recovering"
                                           : "declaring");
    out.set_detail(regrouping_.DescribeWait());
  } else {
    out.set_state("joining");
    out.set_detail(roster.DescribeMissing());
  }
  if (!outcome_) AddNotes(roster, regrouping_, *out.mutable_detail());
  trees_.Describe(out);
  saves_.Describe(out);

  const auto add = [&](const Peer& peer, uint32_t index) -> proto::Status::Member& {
    proto::Status::Member& member = *out.add_members();
    DescribeMember(peer, member);
    member.set_index(index);
    return member;
  };
  for (const std::vector<proto::ShardAssignment>* assignments :
       {&roster.shards, &roster.standbys}) {
    for (uint32_t shard = 0; shard < assignments->size(); ++shard) {
      if (const PeerPtr holder = roster.Holder((*assignments)[shard]))
        add(*holder, shard).set_standby(assignments == &roster.standbys);
    }
  }
  uint32_t next = roster.shards.size();
  for (const PeerPtr& spare : roster.Spares())
    add(*spare, next++).set_spare(!roster.shards.empty());
  absl::btree_map<Rank, PeerPtr> workers = roster.workers();
  workers.insert(roster.leavers().begin(), roster.leavers().end());
  double longest = 0;
  const double slow = SlowSeconds(workers);
  for (const auto& [rank, worker] : workers) {
    const double seconds = worker->report.work().recent_compute_seconds();
    proto::Status::Member& member = add(*worker, rank);
    member.set_left(roster.leavers().contains(rank));
    member.set_slow(seconds > slow && !member.left());
    member.set_detached(worker->detached());
    if (seconds > longest) out.set_slowest_rank(rank);
    longest = std::max(longest, seconds);
  }
}

void DescribeMember(const Peer& peer, proto::Status::Member& out) {
  const proto::DataAddress& address = peer.registration.address();
  out.set_role(peer.role());
  out.set_node(peer.node());
  out.set_address(net::JoinHostPort(address.host(), address.port()));
  *out.mutable_report() = peer.report;
  out.mutable_report()->clear_outflows();
  for (const auto& [card, leads_to] : peer.cards) {
    proto::Status::Card& added = *out.add_cards();
    added.set_name(card.name());
    added.set_ip(card.ip());
    added.set_leads_to(leads_to);
  }
}

}  // namespace banyan::scheduler
