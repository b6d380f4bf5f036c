// The queues and the meter beneath the transport.
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <deque>
#include <memory>
#include <random>
#include <string>

#include "net/transport/cost_meter.h"
#include "net/transport/shared_ring.h"
#include "net/wire/ring_queue.h"

namespace banyan {
namespace {

TEST_CASE("A ring queue keeps the order through wrapping and growth, and lets go of what leaves") {
  std::mt19937 random(1);
  const auto token = std::make_shared<int>();
  RingQueue<std::pair<int, std::shared_ptr<int>>> queue;
  std::deque<int> expected;
  for (int step = 0; step < 5000; ++step) {
    if (expected.empty() || random() % 100 < 52) {
      queue.Push({step, token});
      expected.push_back(step);
      REQUIRE(queue[expected.size() / 2].first == expected[expected.size() / 2]);
    } else {
      REQUIRE(queue.Pop().first == expected.front());
      expected.pop_front();
    }
    REQUIRE(token.use_count() == std::ssize(expected) + 1);
  }
}

TEST_CASE("A shared ring passes every byte once, whatever the sizes of reads and writes") {
  std::mt19937 random(2);
  const auto ring = std::make_unique<SharedRing>();
  std::string sent(6 * SharedRing::kCapacity, '\0');
  for (char& byte : sent) byte = static_cast<char>(random());
  std::string received(sent.size(), '\0');
  for (std::array<size_t, 2> moved{}; moved[kRead] < sent.size();) {
    const Direction direction = random() % 2 == 0 ? kRead : kWrite;
    char* start = (direction == kRead ? received : sent).data() + moved[direction];
    const size_t size = std::min(sent.size() - moved[direction], random() % SharedRing::kCapacity);
    const std::array<iovec, 2> vectors = {{{start, size / 3}, {start + size / 3, size - size / 3}}};
    moved[direction] += ring->Move(direction, vectors);
    REQUIRE(ring->Ready(kRead) == moved[kWrite] - moved[kRead]);
  }
  CHECK((received == sent));
}

TEST_CASE("The meter tells the cost of a frame from the cost of a byte, and follows a change") {
  std::mt19937 random(3);
  CostMeter meter;
  absl::Duration clock = absl::Hours(1);
  for (const LinearCost truth : {LinearCost{20e-6F, 1e-9F}, LinearCost{2e-6F, 0.1e-9F}}) {
    for (int turn = 0; turn < 5000; ++turn) {
      const size_t bytes = random() % 3 == 0 ? 40 : random() % kMiB;
      const size_t frames = 1 + random() % 4;
      for (size_t frame = 0; frame < frames; ++frame) meter.CountFrame();
      meter.CountBytes(bytes);
      meter.CountArrival(bytes, absl::Seconds(4 * truth.per_byte * static_cast<double>(bytes)));
      clock += absl::Seconds(truth.each) * frames +
               absl::Seconds(truth.per_byte * static_cast<double>(bytes));
      meter.Sample(clock);
    }
    const StageCost cost = meter.Estimate();
    CHECK(cost.frame.each == Catch::Approx(truth.each).epsilon(0.05));
    CHECK(cost.frame.per_byte == Catch::Approx(truth.per_byte).epsilon(0.05));
    CHECK(cost.wire_per_byte == Catch::Approx(4 * truth.per_byte).epsilon(0.05));
  }
}

}  // namespace
}  // namespace banyan
