#include "scheduler/job/hop_failures.h"

#include <algorithm>

namespace banyan::scheduler {
namespace {

// A job that has never run has more likely met a firewall than a fault.
constexpr int kTriesAtStart = 4;
constexpr int kTriesAtOnce = 2;

}  // namespace

void HopFailures::OnBroken(const proto::Broken& broken, bool first, absl::Time now) {
  if (first) {
    if (now - launched_at_ > 2 * job_.cluster.peer_timeout()) Clear();
    if (count_++ == 0) since_ = now;
    if (count_ > kTriesAtOnce)
      retry_at_ = now + absl::Milliseconds(25 << std::min(count_ - kTriesAtOnce, 6));
    job_.Log(Printable(broken.cause()));
  }
  const std::optional<TransferPlan::Hop> hop = plan_.FindHop(broken);
  // Where nothing has worked yet, the first hop to fail is the one that was meant to work.
  if ((first || (hop && dead_hops_.empty())) && (job_.seeded || !cause_is_hop_)) {
    cause_ = broken.cause();
    cause_is_hop_ = hop.has_value();
  }
  if (hop && dead_hops_.size() < kMaxDeadHops) dead_hops_.push_back(*hop);
}

void HopFailures::Clear() {
  count_ = 0;
  retry_at_ = absl::InfinitePast();
  cause_.clear();
  cause_is_hop_ = false;
  dead_hops_.clear();
  unreachable_.reset();
}

absl::StatusOr<std::optional<absl::Time>> HopFailures::Judge(absl::Time now) {
  if (const std::optional<absl::Time> later = plan_.AwaitRelays(now)) return later;
  const bool hopeless = job_.seeded ? count_ > kTriesAtOnce && now - since_ >= job_.roster.timeout()
                                    : count_ >= kTriesAtStart && !dead_hops_.empty();
  if (hopeless) {
    return absl::UnavailableError(
        cause_ + (cause_is_hop_ ? "; `banyan doctor` on those hosts tests for a firewall, and for "
                                  "an MTU that the path does not carry"
                                : ""));
  }
  if (!dead_hops_.empty()) unreachable_ = FindUnreachable(now);
  for (const TransferPlan::Hop& hop : std::exchange(dead_hops_, {}))
    plan_.Blame(hop, count_ > 1, now);
  return std::nullopt;
}

// A worker's hops fail together, so the one that is an end of the most dead hops is blamed, and a
// hop's child counts for more than its parent. New trees may avoid a single fault, so it takes a
// second, unless that worker has failed before.
PeerPtr HopFailures::FindUnreachable(absl::Time now) const {
  absl::btree_map<Rank, int> blame;
  for (const auto& [parent, child] : dead_hops_) {
    if (parent.role == TreeVertex::Role::kWorker) blame[parent.index] += 2;
    if (child.role == TreeVertex::Role::kWorker) blame[child.index] += 3;
  }
  if (blame.empty()) return nullptr;
  const auto worst =
      std::ranges::max_element(blame, {}, [](const auto& each) { return each.second; });
  const auto worker = job_.roster.workers().find(worst->first);
  if (worker == job_.roster.workers().end()) return nullptr;
  const bool relapse =
      !worker->second->unreachable.backoff.forgotten(job_.cluster.first_term(), now);
  return count_ > 1 || relapse ? worker->second : nullptr;
}

}  // namespace banyan::scheduler
