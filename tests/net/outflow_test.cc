// What a connection concludes from the bytes that its peer has yet to acknowledge.
#include <catch2/catch_test_macros.hpp>

#include "base/units.h"
#include "net/transport/outflow_meter.h"

namespace banyan::net {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(10);
constexpr uint64_t kFrame = 100'000;

// Each flow is written a frame in each tick, unless it is avoided, and delivers a fixed amount.
struct MeteredFlows {
  explicit MeteredFlows(std::vector<uint64_t> drains_in_tick) : drains(std::move(drains_in_tick)) {}

  void Run(absl::Duration time) {
    for (const absl::Time end = now + time; now < end; now += kTick) {
      std::vector<std::optional<OutflowMeter::Reading>> readings;
      for (size_t flow = 0; flow < drains.size(); ++flow) {
        OutflowMeter::Reading& own = flows[flow];
        const uint64_t sent = meter.Avoids(flow) ? 0 : kFrame;
        own.written += sent;
        own.backlog += sent;
        own.backlog -= std::min(own.backlog, drains[flow]);
        own.held_by_peer = held;
        readings.emplace_back(own);
      }
      held += held_in_tick;
      meter.Sample(readings, round_trip, now);
    }
  }

  std::vector<uint64_t> drains;
  std::vector<OutflowMeter::Reading> flows = std::vector<OutflowMeter::Reading>(drains.size());
  absl::Duration round_trip = absl::Microseconds(100);
  absl::Duration held_in_tick;
  absl::Duration held;
  absl::Time now = absl::UnixEpoch();
  OutflowMeter meter;
};

TEST_CASE("A connection stalls while its bytes wait for the network") {
  MeteredFlows keeping_up({kFrame, kFrame});
  keeping_up.Run(absl::Seconds(1));
  CHECK(keeping_up.meter.outflow().stalled == absl::ZeroDuration());

  MeteredFlows slow({kFrame / 10, kFrame / 10});
  slow.Run(absl::Seconds(1));
  CHECK(slow.meter.outflow().stalled == absl::Seconds(1) - kTick);
  CHECK(slow.meter.outflow().avoided_flows == 0);
}

TEST_CASE("A peer that has no room, or is far away, is no stall") {
  MeteredFlows full({kFrame / 10});
  full.held_in_tick = kTick;
  full.Run(absl::Seconds(1));
  CHECK(full.meter.outflow().stalled == absl::ZeroDuration());

  MeteredFlows far({kFrame / 10});
  far.round_trip = absl::Milliseconds(20);
  far.Run(absl::Seconds(1));
  CHECK(far.meter.outflow().stalled == absl::ZeroDuration());
}

TEST_CASE("A sender that pauses with bytes under way does not stall") {
  OutflowMeter meter;
  const auto sample = [&](uint64_t backlog, absl::Duration at) {
    const std::optional reading = OutflowMeter::Reading{kMiB, backlog, absl::ZeroDuration()};
    meter.Sample({&reading, 1}, absl::ZeroDuration(), absl::UnixEpoch() + at);
  };
  sample(kMiB, absl::ZeroDuration());
  CHECK(meter.waiting());
  sample(0, absl::Seconds(5));
  CHECK(!meter.waiting());
  CHECK(meter.outflow().stalled == absl::ZeroDuration());
}

TEST_CASE("A flow on a slow path is avoided, and comes back once the path has recovered") {
  MeteredFlows flows({kFrame, kFrame / 10, kFrame, kFrame});
  flows.Run(absl::Milliseconds(200));
  CHECK(flows.meter.Avoids(1));
  CHECK(flows.meter.outflow().avoided_flows == 1);
  flows.Run(absl::Seconds(60));
  CHECK(flows.flows[1].written < flows.flows[0].written / 100);
  CHECK(flows.meter.outflow().stalled == absl::ZeroDuration());

  flows.drains[1] = kFrame;
  flows.Run(absl::Seconds(30));
  CHECK(flows.meter.outflow().avoided_flows == 0);
}

}  // namespace
}  // namespace banyan::net
