#include "scheduler/job/troubles.h"

#include <algorithm>

namespace banyan {
namespace {

// A job that has never run has more likely met a firewall than a fault.
constexpr int kTriesAtStart = 4;
constexpr int kTriesAtOnce = 2;
constexpr size_t kMostDeadHops = 64;

}  // namespace

void Troubles::OnBroken(const proto::Broken& broken, bool first, absl::Time now) {
  if (first) {
    if (now - launched_at_ > 2 * job_.cluster.peer_timeout) Clear();
    if (count_++ == 0) since_ = now;
    if (count_ > kTriesAtOnce)
      retry_at_ = now + absl::Milliseconds(25 << std::min(count_ - kTriesAtOnce, 6));
    job_.Log(Printable(broken.cause()));
  }
  const TreeVertex* parent = trees_.Find(broken.parent());
  const TreeVertex* child = trees_.Find(broken.child());
  const bool named = parent != nullptr && child != nullptr;
  // Where nothing has worked yet, the first hop to fail is the one that was meant to work.
  if ((first || (named && dead_hops_.empty())) && (job_.seeded || !cause_is_hop_)) {
    cause_ = broken.cause();
    cause_is_hop_ = named;
  }
  if (named && dead_hops_.size() < kMostDeadHops) dead_hops_.emplace_back(*parent, *child);
}

void Troubles::Clear() {
  count_ = 0;
  retry_at_ = absl::InfinitePast();
  cause_.clear();
  cause_is_hop_ = false;
  dead_hops_.clear();
  unreachable_.reset();
}

void Troubles::ProbeRelays(absl::Time now) {
  if (probed_at_) return;
  probed_at_ = now;
  for (const auto& [node, relay] : trees_.relays()) job_.cluster.Ping(*relay);
}

absl::StatusOr<std::optional<absl::Time>> Troubles::Judge(absl::Time now) {
  const absl::Duration patience = HopTimeout(job_.cluster.peer_timeout) / 4;
  for (const auto& [node, relay] : trees_.relays()) {
    if (!probed_at_ || !relay->owes_report()) continue;
    if (now < *probed_at_ + patience)
      return std::min(*probed_at_ + patience, now + absl::Milliseconds(2));
    job_.cluster.suspects.SetAsideRelay(node);
  }
  probed_at_.reset();
  const bool hopeless = job_.seeded ? count_ > kTriesAtOnce && now - since_ >= job_.roster.timeout()
                                    : count_ >= kTriesAtStart && !dead_hops_.empty();
  if (hopeless) return absl::UnavailableError(cause_);
  if (!dead_hops_.empty()) unreachable_ = FindUnreachable(now);
  for (const auto& [parent, child] : std::exchange(dead_hops_, {})) Blame(parent, child, now);
  return std::nullopt;
}

// A worker's hops fail together, so it is the one that ends most of them, and of two the lower one.
// New trees may avoid a single fault, so it takes a second, unless that worker has failed before.
PeerPtr Troubles::FindUnreachable(absl::Time now) const {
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
      !worker->second->unreachable.sentence.forgotten(job_.cluster.first_term(), now);
  return count_ > 1 || relapse ? worker->second : nullptr;
}

// Both ends answer the scheduler, so the fault lies between them. A hop over several links may work
// on a new connection, which switches hash onto another path, so its relay gets a second chance.
void Troubles::Blame(const TreeVertex& parent, const TreeVertex& child, absl::Time now) {
  Cluster& cluster = job_.cluster;
  const TreeVertex* relay = nullptr;
  for (const TreeVertex* end : {&parent, &child}) {
    if (end->role != TreeVertex::Role::kRelay) continue;
    if (!cluster.relays.contains(end->node) || cluster.suspects.IsAside(end->node)) return;
    relay = end;
  }
  cluster.suspects.BlameLink(parent.node, child.node, now);
  if (relay != nullptr && count_ > 1) cluster.suspects.BlameRelay(relay->node, now);
}

}  // namespace banyan
