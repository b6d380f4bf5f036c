// The parts of a multicast, without sockets.
#include <catch2/catch_test_macros.hpp>
#include <random>

#include <bitset>
#include "absl/strings/escaping.h"
#include "net/multicast/congestion_control.h"
#include "net/multicast/receiver.h"
#include "net/multicast/route.h"

namespace banyan::net {
namespace {

constexpr std::string_view kSalt = "0123456789abcdef";

// A datagram that holds one whole frame.
std::string Sealed(const ClusterKey& key, std::string_view salt, uint64_t sealed_at,
                   const std::string& payload) {
  Seal seal(key, salt);
  const SealedHeader header = seal.Sign(
      sealed_at, {.type = FrameType::kDown, .payload_bytes = static_cast<uint32_t>(payload.size())},
      payload);
  std::string datagram = MulticastRoute().HeaderFor({});
  MulticastPiece::AppendHeader(datagram, seal.id(), 0);
  return datagram + std::string(reinterpret_cast<const char*>(&header), sizeof header) + payload;
}

TEST_CASE("A route's header is the one in docs/forwarding.md, and is pruned for a repair") {
  const MulticastRoute route{
      .switches = {{0x1234, 3, {{1, IndexSet::Of(0)}, {9, IndexSet::Range(1, 3)}}},
                   {0xabcd, 2, {{4, IndexSet::Of(1)}, {kOwnPort, IndexSet::Of(2)}}}},
      .receivers = IndexSet::Range(0, 3)};
  const auto hex = [&](const IndexSet& wanted) {
    return absl::BytesToHexString(MulticastRoute::Decode(route.Encode())->HeaderFor(wanted));
  };
  CHECK(hex(route.receivers) == "ba0102021234030202abcd021100");
  CHECK(hex(IndexSet::Of(0)) == "ba0101021234030200");
  CHECK(hex(IndexSet::Of(1)) == "ba0102021234030002abcd021000");
}

TEST_CASE("A frame counts only with its cluster's token, in its own multicast, at its own place") {
  const ClusterKey key("token");
  memory::BufferPool pool;
  MulticastUsage usage;
  MulticastReceiver receiver(Seal(key, kSalt), 0, 4096, pool, usage);
  const std::string genuine = Sealed(key, kSalt, 0, "values");
  for (const std::string& forged :
       {Sealed(ClusterKey("guess"), kSalt, 0, "values"),
        Sealed(key, "0123 another one", 0, "values"), Sealed(key, kSalt, 62, "values")}) {
    receiver.OnDatagram(forged);
    CHECK(receiver.Peek() == nullptr);
  }
  CHECK(usage.rejected == 3);
  for (size_t byte = genuine.size() - sizeof(SealedHeader) - 6; byte < genuine.size(); ++byte) {
    std::string damaged = genuine;
    damaged[byte] ^= 1;
    receiver.OnDatagram(damaged);
    REQUIRE(receiver.Peek() == nullptr);
  }
  receiver.OnDatagram(genuine);
  REQUIRE(receiver.Peek() != nullptr);
  CHECK(receiver.Take().payload.view() == "values");
  receiver.OnDatagram(genuine);
  CHECK(receiver.Peek() == nullptr);
}

TEST_CASE("A mark tells a frame with a false length from one that is not all sent") {
  const ClusterKey key("token");
  memory::BufferPool pool;
  MulticastUsage usage;
  MulticastReceiver receiver(Seal(key, kSalt), 0, 4096, pool, usage);
  constexpr uint32_t kSent = sizeof(SealedHeader) + 6;
  const std::string longer = Sealed(key, kSalt, 0, "values and more");
  receiver.OnDatagram(longer.substr(0, longer.size() - 9));
  for (int second = 0; second < 20; ++second) {
    receiver.OnMark({kSent, kSent});
    REQUIRE(receiver.Peek() == nullptr);
    REQUIRE(receiver.Advance(absl::FromUnixSeconds(second)).value().gaps.empty());
  }
  CHECK_FALSE(receiver.starved());
  CHECK(usage.rejected == 0);

  receiver.OnMark({kSent, 0});
  CHECK(receiver.Peek() == nullptr);
  CHECK(usage.rejected == 1);
}

TEST_CASE("No datagrams make a receiver hold more than its window") {
  memory::BufferPool pool;
  MulticastUsage usage;
  const Seal seal(ClusterKey("token"), kSalt);
  MulticastReceiver receiver(Seal(ClusterKey("token"), kSalt), 0, kMiB, pool, usage);
  std::mt19937_64 random(1);
  for (int turn = 0; turn < 20'000; ++turn) {
    std::string datagram = MulticastRoute().HeaderFor({});
    MulticastPiece::AppendHeader(datagram, seal.id(), random() >> random() % 64);
    datagram.resize(random() % 200, static_cast<char>(random()));
    receiver.OnDatagram(datagram);
    REQUIRE(receiver.Peek() == nullptr);
  }
  CHECK(pool.bytes() > 0);
  CHECK(pool.bytes() <= kMiB + 128 * kKiB);
}

TEST_CASE("Gaps merge as sets of receivers for each byte would") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    Receipt receipt;
    std::vector<IndexSet> expected(64);
    for (int turn = 0; turn < 8; ++turn) {
      const ByteRanges::Range range{random() % 64, random() % 65};
      const IndexSet who = IndexSet::Of(random() % 4);
      receipt.gaps.Add(range, who);
      for (uint64_t byte = range.first; byte < range.end; ++byte) expected[byte].Add(who);
    }
    const uint64_t taken = random() % 32;
    receipt.gaps.DropBelow(taken);
    std::fill_n(expected.begin(), taken, IndexSet());
    std::vector<IndexSet> found(64);
    const Receipt passed = Receipt::Decode(receipt.Encode()).value();
    for (const auto& [end, gap] : passed.gaps.by_end()) {
      for (uint64_t byte = gap.range.first; byte < end; ++byte) found[byte] = gap.receivers;
    }
    REQUIRE(found == expected);
  }
}

TEST_CASE("Loss at one receiver slows a multicast, and the same loss spread over many does not") {
  const auto share_after = [](uint32_t losers) {
    CongestionControl control(100);
    for (uint32_t batch = 0; batch < 1000; ++batch) {
      const uint64_t at = batch * 64 * kKiB;
      control.OnSent(64 * kKiB);
      if (batch % 10 == 0)
        control.OnLost({{at, at + 64 * kKiB}, IndexSet::Of(batch / 10 % losers)});
    }
    const double share = control.share();
    control.OnSent(32 * kMiB);
    CHECK(control.share() == 1);
    return share;
  };
  CHECK(share_after(1) < 0.5);
  CHECK(share_after(10) == 1);
}

TEST_CASE("ByteRanges behaves like a bit set") {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::bitset<48> added;
    ByteRanges ranges;
    for (size_t count = random() % 6; count > 0; --count) {
      const uint64_t first = random() % 40;
      const uint64_t end = first + random() % 9;
      ranges.Add({first, end});
      for (uint64_t bit = first; bit < end; ++bit) added.set(bit);
    }
    std::bitset<48> covered;
    for (uint64_t bit = 0; bit < covered.size(); ++bit)
      covered[bit] = ranges.Covers({bit, bit + 1});
    CHECK(covered == added);
  }
}

}  // namespace
}  // namespace banyan::net
