#include "scheduler/network/probers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "net/probe/limits.h"
#include "net/wire/tree_part.h"
#include "scheduler/addressing.h"

namespace banyan::scheduler {
namespace {

static_assert(planning::kTracesInStep <= net::kMaxTraces);

// A burst's window holds this much of its expected rate.
constexpr absl::Duration kWindowTime = absl::Milliseconds(6);
constexpr absl::Duration kTimeToAnswer = absl::Milliseconds(100);

}  // namespace

// A daemon is less likely than a worker to share its processor with a program.
PeerPtr Probers::At(std::string_view node) const {
  const auto found = members_.find(node);
  if (found == members_.end()) return nullptr;
  return std::ranges::min(found->second, {}, [](const PeerPtr& peer) {
    return std::pair(peer->pings > peer->reports + 1, peer->role() == proto::ROLE_WORKER);
  });
}

void Probers::Start(const planning::ProbeStep& step, std::span<const std::string> nodes,
                    std::set<JobId> held, Done done, absl::Time now) {
  const bool traces = step.kind == planning::ProbeStep::Kind::kTrace;
  ++ticket_;
  held_ = std::move(held);
  done_ = std::move(done);
  deadline_ = now + kTimeToAnswer + (traces ? net::kMaxTraceTime : net::kMaxBurstDial);
  unstarted_ = traces ? std::nullopt : std::optional(step.duration);
  outcomes_.assign(step.probes.size(), {});
  std::map<MemberId, proto::SchedulerMessage> orders;
  for (size_t index = 0; index < step.probes.size(); ++index) {
    const PeerPtr from = At(nodes[step.probes[index].from]);
    const PeerPtr to = At(nodes[step.probes[index].to]);
    if (from == nullptr || to == nullptr) continue;
    absl::StatusOr<net::DialTarget> target =
        ChooseHop(fabric_, EndAt(*from, ""), EndAt(*to, ""), net::TransportChoice::kTcp);
    if (!target.ok()) continue;
    awaited_.try_emplace(from->id, from).first->second.probes.push_back(index);
    proto::Probe& order = *orders[from->id].mutable_probe();
    order.set_ticket(ticket_);
    if (traces) {
      order.add_traces(target->address);
      continue;
    }
    target->flows = step.flows;
    order.mutable_burst()->set_target(net::EncodeTarget(*target));
    order.mutable_burst()->set_duration_us(absl::ToInt64Microseconds(step.duration));
    order.mutable_burst()->set_window_bytes(static_cast<uint64_t>(
        step.expected.bytes_per_second() * absl::ToDoubleSeconds(kWindowTime)));
  }
  for (auto& [member, order] : orders) outlet_.Send(member, std::move(order));
}

void Probers::OnAnswer(const Peer& from, const proto::Probed& answer) {
  if (answer.ticket() != ticket_) return;
  if (const auto member = awaited_.find(from.id); member != awaited_.end() && answer.ready()) {
    member->second.ready = true;
    return;
  }
  const auto entry = awaited_.extract(from.id);
  if (!entry) return;
  int trace = 0;
  for (const size_t index : entry.mapped().probes) {
    planning::ProbeOutcome& outcome = outcomes_[index];
    if (std::isfinite(answer.rate_bps()) && answer.rate_bps() >= 1)
      outcome.rate = Rate::BitsPerSecond(answer.rate_bps());
    outcome.busy = answer.busy();
    if (trace == answer.traces_size()) continue;
    const proto::Probed::Trace& found = answer.traces(trace++);
    if (found.has_routers()) outcome.routers = found.routers();
    outcome.second_router = found.second_router();
  }
}

bool Probers::due(absl::Time now) const {
  const auto is_missing = [&](const auto& each) {
    return each.second.peer->connected() && !(unstarted_ && each.second.ready);
  };
  return busy() && (now >= deadline_ || std::ranges::none_of(awaited_, is_missing));
}

void Probers::Poll(absl::Time now) {
  if (!due(now)) return;
  if (const std::optional<absl::Duration> duration = std::exchange(unstarted_, std::nullopt)) {
    std::erase_if(awaited_, [](const auto& each) { return !each.second.ready; });
    deadline_ = now + kTimeToAnswer + *duration + net::kMaxBurstDrain;
    proto::SchedulerMessage order;
    order.mutable_probe()->set_ticket(ticket_);
    order.mutable_probe()->set_go(true);
    for (const auto& [member, awaited] : awaited_) outlet_.Send(member, order);
    return;
  }
  awaited_.clear();
  held_.clear();
  std::exchange(done_, nullptr)(std::move(outcomes_), now);
}

}  // namespace banyan::scheduler
