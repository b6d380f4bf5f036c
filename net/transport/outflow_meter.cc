#include "net/transport/outflow_meter.h"

#include <algorithm>
#include <utility>

#include "base/random.h"

namespace banyan::net {
namespace {

// On a longer path, TCP's own start and buffers set the rate as often as a link does.
constexpr absl::Duration kMaxRoundTrip = absl::Milliseconds(5);
// Each frame takes the flow with the least backlog, so a limit that all paths share soon fills
// nearly all flows, where one slow path fills only its own.
constexpr double kMajorityOfFlows = 0.75;

// A flow lags where its bytes have waited this long, and another has delivered bytes that were no
// older many times as fast. It is above the 40 ms for which Linux delays an acknowledgement.
constexpr absl::Duration kMinLag = absl::Milliseconds(50);
constexpr int kTimesSlower = 4;
constexpr absl::Duration kFirstTerm = absl::Seconds(7);
constexpr absl::Duration kMaxTerm = absl::Seconds(28);
// Trying a flow again may hold the connection up, so they come back one at a time.
constexpr absl::Duration kReturnPeriod = absl::Seconds(2);

}  // namespace

void OutflowMeter::Sample(std::span<const std::optional<Reading>> readings,
                          absl::Duration round_trip, absl::Time now) {
  flows_.resize(readings.size());
  outflow_ = {.stalled = outflow_.stalled};
  waiting_ = false;
  double in_use = 0;
  double stuck = 0;
  bool excused = round_trip > kMaxRoundTrip;
  for (size_t index = 0; index < readings.size(); ++index) {
    FlowState& flow = flows_[index];
    const std::optional<Reading>& reading = readings[index];
    flow.open = reading.has_value();
    if (!reading) continue;
    const bool held = Update(flow, *reading, now);
    ++outflow_.flows;
    outflow_.backlog_bytes += reading->backlog;
    waiting_ |= !flow.unacknowledged.empty();
    if (flow.avoided) continue;
    ++in_use;
    if (flow.wait <= 2 * round_trip) continue;
    ++stuck;
    excused |= held;
  }
  if (stuck > 0 && stuck >= kMajorityOfFlows * in_use && !excused)
    outflow_.stalled += now - sampled_at_;
  SetBackLaggards(now);
  sampled_at_ = now;
}

bool OutflowMeter::Update(FlowState& flow, const Reading& reading, absl::Time now) {
  const uint64_t acknowledged = reading.written + kSlackBytes - reading.backlog;
  const uint64_t fresh = reading.written - std::exchange(flow.written, reading.written);
  while (!flow.unacknowledged.empty() && flow.unacknowledged.front().written <= acknowledged)
    NoteDelivery(flow.unacknowledged.Pop().at, now);
  flow.wait =
      flow.unacknowledged.empty() ? absl::ZeroDuration() : now - flow.unacknowledged.front().at;
  if (reading.backlog <= kSlackBytes) {
    if (fresh > kSlackBytes) NoteDelivery(now, now);
  } else if (fresh > 0) {
    flow.unacknowledged.Push({now, reading.written});
  }
  return std::exchange(flow.held_by_peer, reading.held_by_peer) != reading.held_by_peer ||
         !reading.held_by_peer;
}

void OutflowMeter::NoteDelivery(absl::Time written_at, absl::Time now) {
  if (written_at <= freshest_) return;
  freshest_ = written_at;
  freshest_took_ = now - written_at;
}

void OutflowMeter::SetBackLaggards(absl::Time now) {
  auto count = static_cast<double>(std::ranges::count(flows_, true, &FlowState::set_back));
  absl::Duration shortest_wait = absl::InfiniteDuration();
  for (FlowState& flow : flows_) {
    if (!flow.open) continue;
    const bool lags = flow.wait >= kMinLag && freshest_ >= now - flow.wait &&
                      flow.wait > kTimesSlower * freshest_took_;
    if (flow.set_back && now >= std::max(flow.term_ends_at, next_return_at_)) {
      flow.set_back = false;
      flow.term_ends_at = now;
      next_return_at_ = now + kReturnPeriod;
    } else if (lags && !flow.set_back && count + 1 <= kMajorityOfFlows * outflow_.flows) {
      const bool relapse = now < flow.term_ends_at + kMaxTerm;
      flow.term = relapse ? std::min(4 * flow.term, kMaxTerm) : kFirstTerm;
      // Many connections' flows that came back together would flood their path together.
      flow.term_ends_at = now + flow.term * (0.75 + SignedUnit(RandomBits(flow.written, 0)) / 4);
      flow.set_back = true;
      flow.lag = absl::ZeroDuration();
      ++count;
    }
    if (flow.set_back) {
      flow.lag = std::max(flow.lag, flow.wait);
    } else {
      shortest_wait = std::min(shortest_wait, flow.wait);
    }
  }
  for (FlowState& flow : flows_) {
    flow.avoided = flow.open && flow.set_back && shortest_wait < flow.lag;
    outflow_.avoided_flows += flow.avoided ? 1 : 0;
  }
}

}  // namespace banyan::net
