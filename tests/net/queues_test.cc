// The queues and the meter beneath the transport.
#include <sys/mman.h>
#include <unistd.h>

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <deque>
#include <memory>
#include <random>
#include <string>

#include "memory/ring_queue.h"
#include "net/transport/cost_meter.h"
#include "net/transport/outbox.h"
#include "net/transport/shared_ring.h"

namespace banyan::net {
namespace {

TEST_CASE("A ring queue keeps the order through wrapping and growth, and lets go of what leaves") {
  std::mt19937 random(1);
  const auto token = std::make_shared<int>();
  memory::RingQueue<std::pair<int, std::shared_ptr<int>>> queue;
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

TEST_CASE("One slot serves all of a chunk's peers, and is free when the last has let go") {
  std::string chunk(64 * kKiB, 'a');
  const memory::Payload payload(nullptr, chunk.data(), chunk.size());
  Outbox outbox;
  const auto first = std::make_shared<SharedSlots>();
  const auto second = std::make_shared<SharedSlots>();
  CHECK(outbox.Lend(payload, *first) == 0);
  CHECK(outbox.Lend(payload, *second) == 0);
  outbox.EndTurn();
  const auto borrow = [&](const std::shared_ptr<SharedSlots>& shared, size_t slot) {
    auto memory = SharedMemory::Adopt(dup(outbox.descriptor()), SharedSlots::kOutboxBytes, false);
    return std::make_shared<Inbox>(std::move(memory), shared)->Borrow(slot);
  };
  CHECK(borrow(first, 1).empty());
  CHECK(borrow(first, 64).empty());
  CHECK(borrow(first, 0).view() == chunk);
  memory::Payload kept = borrow(second, 0);
  chunk.front() = 'b';
  CHECK(outbox.Lend(payload, *first) == 1);
  outbox.EndTurn();
  CHECK(kept.view().front() == 'a');
  kept = {};
  CHECK(outbox.Lend(payload, *first) == 0);
}

TEST_CASE("Memory that could shrink, or has another size, is not mapped") {
  const int unsealed = memfd_create("test", 0);
  REQUIRE(ftruncate(unsealed, 4096) == 0);
  CHECK(SharedMemory::Adopt(unsealed, 4096, true) == nullptr);
  const auto sealed = SharedMemory::Create("test", 4096);
  CHECK(SharedMemory::Adopt(dup(sealed->descriptor()), 8192, true) == nullptr);
  CHECK(SharedMemory::Adopt(dup(sealed->descriptor()), 4096, true) != nullptr);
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
      meter.EndTurn(clock);
    }
    const StageCost cost = meter.Estimate();
    CHECK(cost.frame.each == Catch::Approx(truth.each).epsilon(0.05));
    CHECK(cost.frame.per_byte == Catch::Approx(truth.per_byte).epsilon(0.05));
    CHECK(cost.wire_per_byte == Catch::Approx(4 * truth.per_byte).epsilon(0.05));
  }
  meter.SampleWaiting(absl::Seconds(1), absl::Seconds(3));
  CHECK(meter.Estimate().crowding == Catch::Approx(4).epsilon(0.01));
}

}  // namespace
}  // namespace banyan::net
