#include "scheduler/transfer_plan.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "net/control/messages.h"
#include "scheduler/fabric/plan_shape.h"

namespace banyan::scheduler {

absl::Status TransferPlan::Plan(const JobShape& shape) {
  Drop();
  absl::Status status = cluster_.fabric.AddJob(id_.job, shape);
  if (!status.ok() && cluster_.suspects.ClearLinks())
    status = cluster_.fabric.AddJob(id_.job, shape);
  return status;
}

std::vector<proto::Status::Tree> TransferPlan::Summarize() const {
  std::vector<proto::Status::Tree> summaries;
  for (const JobTree& tree : plan().trees | std::views::join) {
    proto::Status::Tree& summary = summaries.emplace_back();
    summary.set_shard(tree.vertices.front().index);
    summary.set_rate_bps(cluster_.Paces(plan()) ? tree.rate.bits_per_second() : 0);
    summary.set_depth(Depth(tree));
    for (const TreeVertex& vertex : tree.vertices) {
      if (vertex.role == TreeVertex::Role::kRelay) summary.add_relays(vertex.node);
    }
  }
  return summaries;
}

absl::StatusOr<std::vector<proto::Plan>> TransferPlan::Sign(const PlanSettings& settings,
                                                            const MemberAt& member_at) {
  relays_.clear();
  vertices_.clear();
  for (const JobTree& tree : plan().trees | std::views::join) {
    for (const TreeVertex& vertex : tree.vertices) {
      if (vertex.role != TreeVertex::Role::kRelay) continue;
      const auto relay = cluster_.relays.find(vertex.node);
      if (relay == cluster_.relays.end())
        return absl::UnavailableError(Label(vertex) + " has gone");
      relays_.insert(*relay);
    }
  }
  return SignPlan(id_, plan(), settings, cluster_, [&](const TreeVertex& vertex) -> const Peer& {
    vertices_.try_emplace(Label(vertex), vertex);
    return vertex.role == TreeVertex::Role::kRelay ? *relays_.at(vertex.node) : member_at(vertex);
  });
}

const TreeVertex* TransferPlan::Find(const std::string& label) const {
  const auto found = vertices_.find(label);
  return found == vertices_.end() ? nullptr : &found->second;
}

std::optional<TransferPlan::Hop> TransferPlan::FindHop(const proto::Broken& report) const {
  const TreeVertex* parent = Find(report.parent());
  const TreeVertex* child = Find(report.child());
  if (parent == nullptr || child == nullptr) return std::nullopt;
  return Hop{*parent, *child};
}

absl::Duration TransferPlan::LongestRoundTrip(const std::vector<PeerPtr>& members) const {
  absl::Duration longest;
  for (const PeerPtr& member : members) longest = std::max(longest, member->round_trip);
  for (const auto& [node, relay] : relays_) longest = std::max(longest, relay->round_trip);
  return longest;
}

void TransferPlan::PingRelays(absl::Time now) {
  if (probed_at_) return;
  probed_at_ = now;
  for (const auto& [node, relay] : relays_) cluster_.Ping(*relay);
}

std::optional<absl::Time> TransferPlan::AwaitRelays(absl::Time now) {
  const absl::Duration patience = net::HopTimeout(cluster_.peer_timeout()) / 4;
  for (const auto& [node, relay] : relays_) {
    if (!probed_at_ || !relay->owes_report()) continue;
    if (now < *probed_at_ + patience)
      return std::min(*probed_at_ + patience, now + absl::Milliseconds(2));
    cluster_.suspects.SetAsideRelay(node);
  }
  probed_at_.reset();
  return std::nullopt;
}

// Where both ends live, the fault lies between them. A hop over several links may work on a new
// connection, which switches hash onto another path, so its relay gets a second chance.
void TransferPlan::Blame(const Hop& hop, bool again, absl::Time now) {
  const TreeVertex* relay = nullptr;
  for (const TreeVertex* end : {&hop.parent, &hop.child}) {
    if (end->role != TreeVertex::Role::kRelay) continue;
    if (!cluster_.relays.contains(end->node) || cluster_.suspects.IsAside(end->node)) return;
    relay = end;
  }
  cluster_.suspects.BlameLink(hop.parent.node, hop.child.node, now);
  if (relay != nullptr && again) cluster_.suspects.BlameRelay(relay->node, now);
}

void TransferPlan::NoteDeadHop(const proto::Broken& report, const MemberAt& member_at,
                               absl::Time now) {
  const std::optional<Hop> hop = FindHop(report);
  if (!hop || dead_hops_.size() >= kMaxDeadHops) return;
  dead_hops_.push_back(*hop);
  PingRelays(now);
  for (const TreeVertex* end : {&hop->parent, &hop->child}) {
    if (end->role != TreeVertex::Role::kRelay) cluster_.Ping(member_at(*end));
  }
}

// A member that does not answer explains its dead hops.
std::optional<absl::Time> TransferPlan::JudgeDeadHops(const MemberAt& member_at,
                                                      absl::FunctionRef<void(const Hop&)> blamed,
                                                      absl::Time now) {
  if (const std::optional<absl::Time> later = AwaitRelays(now)) return later;
  const auto is_silent = [&](const TreeVertex& vertex) {
    const bool relay = vertex.role == TreeVertex::Role::kRelay;
    const Peer& peer = relay ? *relays_.at(vertex.node) : member_at(vertex);
    return !peer.connected() ||
           (relay ? cluster_.suspects.IsAside(vertex.node) : peer.owes_report());
  };
  for (const Hop& hop : std::exchange(dead_hops_, {})) {
    if (is_silent(hop.parent) || is_silent(hop.child)) continue;
    Blame(hop, false, now);
    blamed(hop);
  }
  return std::nullopt;
}

}  // namespace banyan::scheduler
