#include <bitset>
#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <random>

#include "memory/buffer_pool.h"
#include "net/transport/frame_reader.h"
#include "net/transport/frame_writer.h"
#include "net/transport/handshake.h"
#include "net/wire/index_set.h"

namespace banyan::net {
namespace {

using Bits = std::bitset<40>;

IndexSet FromBits(const Bits& bits, std::mt19937& random) {
  std::vector<uint32_t> members;
  for (uint32_t index = 0; index < bits.size(); ++index) {
    if (bits[index]) members.push_back(index);
  }
  std::ranges::shuffle(members, random);
  IndexSet set;
  for (const uint32_t member : members) set.Add(member);
  return set;
}

TEST_CASE("An IndexSet behaves like a bit set, and has one encoding") {
  std::mt19937_64 bits(1);
  std::mt19937 order(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const Bits a = Bits(bits()) |= bits();
    const Bits b(trial % 3 == 0   ? bits() & a.to_ullong()
                 : trial % 3 == 1 ? bits() & ~a.to_ullong()
                                  : bits());
    IndexSet set = FromBits(a, order);
    const IndexSet other = FromBits(b, order);
    REQUIRE(set.size() == a.count());
    REQUIRE(set.Contains(trial % 40) == a[trial % 40]);
    REQUIRE(set.Includes(other) == (b & ~a).none());
    REQUIRE(set.Intersects(other) == (a & b).any());
    REQUIRE((set.Without(other) == FromBits(a & ~b, order)));
    REQUIRE((IndexSet::Decode(set.Encoded()) == set));
    set.Add(other);
    REQUIRE((set == FromBits(a | b, order)));
  }
  for (const std::vector<uint32_t>& words :
       {std::vector<uint32_t>{3, 3}, {0, 2, 2, 4}, {5, 6, 1, 2}, {1}}) {
    CHECK(!IndexSet::Decode({reinterpret_cast<const char*>(words.data()), 4 * words.size()}));
  }
}

TEST_CASE("A pool reuses a buffer once its last payload has gone") {
  memory::BufferPool pool;
  memory::Payload whole = pool.Take(1000);
  const std::byte* memory = whole.data();
  memory::Payload slice = whole.Slice(10, 20);
  CHECK(!whole.reusable());
  whole = {};
  CHECK(pool.Take(1000).data() != memory);
  slice = {};
  CHECK(pool.Take(600).data() == memory);
  CHECK(pool.bytes() == 2048);
  pool.Trim();
  CHECK(pool.bytes() == 0);
}

struct Collector final : FrameReader::Sink {
  absl::Status Expect(const FrameHeader& /*header*/) override { return absl::OkStatus(); }
  memory::Payload Place(const FrameHeader& header) override {
    return pool.Take(header.payload_bytes);
  }
  absl::Status Take(Frame frame) override {
    frames.push_back(std::move(frame));
    return absl::OkStatus();
  }

  // Returns how many bytes went straight into payloads.
  absl::StatusOr<size_t> Feed(std::string_view bytes, const std::function<size_t()>& piece) {
    size_t direct = 0;
    while (!bytes.empty()) {
      size_t left = std::min(piece(), bytes.size());
      size_t total = 0;
      const auto spaces = reader.Space();
      direct += std::min(left, spaces[0].size());
      for (const std::span<std::byte> space : spaces) {
        const size_t count = std::min(left, space.size());
        if (count > 0) std::memcpy(space.data(), bytes.data() + total, count);
        left -= count;
        total += count;
      }
      bytes.remove_prefix(total);
      if (absl::Status status = reader.Commit(total, *this); !status.ok()) return status;
    }
    return direct;
  }

  memory::BufferPool pool;
  FrameReader reader;
  std::vector<Frame> frames;
};

std::string Drain(FrameWriter& writer, std::mt19937& random) {
  std::string bytes;
  while (!writer.empty()) {
    std::array<iovec, 3> vectors{};
    std::string written;
    const auto [copied, lent] = writer.Peek(vectors);
    for (const iovec& vector : std::span(vectors).first(copied.size() + lent.size())) {
      written.append(static_cast<const char*>(vector.iov_base), vector.iov_len);
    }
    written.resize(1 + random() % written.size());
    writer.Consume(written.size());
    bytes += written;
  }
  return bytes;
}

TEST_CASE("Frames survive any way of cutting their byte stream") {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    memory::BufferPool pool;
    FrameWriter writer(pool);
    std::vector<Frame> sent;
    for (uint32_t index = 0; index < 30; ++index) {
      std::string payload(random() % (1U << random() % 16), '\0');
      for (char& byte : payload) byte = static_cast<char>(random());
      IndexSet ranks;
      for (uint32_t runs = index == 7 ? 6000 : random() % 4; runs > 0; --runs)
        ranks.Add(12'000 - 2 * runs);
      sent.push_back(
          {{.type = FrameType::kUp, .round = seed, .value = index}, ranks, pool.Copy(payload)});
      writer.Append(sent.back());
    }
    Collector collector;
    REQUIRE(collector.Feed(Drain(writer, random), [&] { return 1 + random() % (1U << seed % 18); })
                .ok());
    REQUIRE(collector.frames.size() == sent.size());
    for (size_t index = 0; index < sent.size(); ++index) {
      const Frame& got = collector.frames[index];
      REQUIRE((got.header.value == index && got.ranks == sent[index].ranks &&
               got.payload.view() == sent[index].payload.view()));
    }
  }
}

TEST_CASE("Large payloads are written from and read into their own memory") {
  constexpr size_t kBytes = 256 * kKiB;
  std::mt19937 random(1);
  memory::BufferPool pool;
  FrameWriter writer(pool);
  const Frame frame{{.type = FrameType::kDown}, {}, pool.Copy(std::string(kBytes, 'x'))};
  for (int count = 0; count < 4; ++count) writer.Append(frame);
  std::array<iovec, 2> vectors{};
  writer.Peek(vectors);
  CHECK(vectors[1].iov_base == frame.payload.data());
  CHECK(Collector().Feed(Drain(writer, random), [] { return SIZE_MAX; }).value() >=
        4 * (kBytes - 2 * kKiB));
}

TEST_CASE("A frame in lent pages counts only if its seal is intact when it is read") {
  std::mt19937 random(1);
  memory::BufferPool pool;
  for (std::byte seal : {kIntactSeal, std::byte{0}}) {
    FrameWriter writer(pool);
    writer.Append({{.type = FrameType::kDown}, {}, pool.Copy("values")}, {nullptr, &seal, 1});
    CHECK(Collector().Feed(Drain(writer, random), [] { return 1; }).ok() == (seal == kIntactSeal));
  }
}

TEST_CASE("A header that is foreign, of another version or too large is refused") {
  for (const FrameHeader& header :
       {FrameHeader{.magic = 0x4547}, FrameHeader{.version = kProtocolVersion + 1},
        FrameHeader{.type = static_cast<FrameType>(200)},  // NOLINT
        FrameHeader{.payload_bytes = kMaxPayloadBytes + 1}}) {
    Collector collector;
    CHECK(
        !collector.Feed({reinterpret_cast<const char*>(&header), sizeof header}, [] { return 32; })
             .ok());
    CHECK(collector.pool.bytes() == 0);
  }
}

TEST_CASE("A handshake needs the token, and a recorded one opens nothing") {
  memory::BufferPool pool;
  const ClusterKey key("secret");
  Handshake dialer(Handshake::Side::kDialer, key, pool);
  Handshake acceptor(Handshake::Side::kAcceptor, key, pool);
  CHECK(!acceptor.Expect({.type = FrameType::kOpen, .payload_bytes = 16}).ok());
  const Frame hello = dialer.Hello();
  const Frame proof = *dialer.Answer(*acceptor.Answer(hello).value()).value();
  CHECK(!dialer.Answer(proof).ok());  // This is its own proof, reflected.
  CHECK(dialer.Answer(*acceptor.Answer(proof).value()).ok());
  CHECK((dialer.done() && acceptor.done()));

  Handshake later(Handshake::Side::kAcceptor, key, pool);
  CHECK(later.Answer(hello).ok());
  CHECK(absl::IsPermissionDenied(later.Answer(proof).status()));
  CHECK(!later.done());
}

}  // namespace
}  // namespace banyan::net
