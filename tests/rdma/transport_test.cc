// Connections over real queue pairs, beyond what the common suite asks of every transport.
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <random>

#include "tests/net/pair.h"
#include "tests/rdma/cards.h"

namespace banyan::testing {

std::vector<Kind> Kinds() {
  const net::CardLimits least{.message_bytes = 60'000, .queue_depth = 8, .inline_bytes = 0};
  return {{.name = "one card", .rdma = net::RdmaOptions{.devices = {"rxe1"}}},
          {.name = "two cards", .flows = 4, .rdma = net::RdmaOptions()},
          {.name = "small limits", .rdma = net::RdmaOptions{.devices = {"rxe0"}, .limits = least}},
          {.name = "no windows",
           .rdma = net::RdmaOptions{.devices = {"rxe0"}, .limits = {.windows = false}}}};
}

namespace {

using Catch::Matchers::ContainsSubstring;

Kind OneCard() { return Kinds().front(); }

void SendChunks(Pair& pair, net::ConnectionId connection, size_t count, size_t bytes) {
  const memory::Payload chunk = pair.pool.Copy(std::string(bytes, 'x'));
  for (size_t index = 0; index < count; ++index) {
    pair.dialer->Send(connection, {{.type = net::FrameType::kDown}, {}, chunk});
  }
}

net::ConnectionId Open(Pair& pair, absl::Duration timeout = kPatience) {
  const net::ConnectionId connection = pair.dialer->Dial(pair.target, timeout);
  SendChunks(pair, connection, 1, 1);
  REQUIRE(pair.RunUntil([&] { return !pair.at_acceptor.frames.empty(); }));
  pair.at_acceptor.frames.clear();
  return connection;
}

TEST_CASE("Floods of every size in both directions never find a receiver unready") {
  const Kind kind = GENERATE(Kinds()[0], Kinds()[2]);
  CAPTURE(kind.name);
  constexpr uint32_t kFrames = 3000;
  const auto content = [](uint32_t index) {
    std::minstd_rand random(index + 1);
    random.discard(2);
    const size_t most = index % 10 == 0 ? 20'000 : index / 500 % 2 == 0 ? 5000 : 1;
    return std::string(random() % most, static_cast<char>(index));
  };
  const uint64_t unready = BothCards("send_rnr_err");
  Pair pair(kind);
  const net::ConnectionId connection = Open(pair);
  for (uint32_t index = 0; index < kFrames; ++index) {
    const net::Frame frame{{.type = net::FrameType::kUp}, {}, pair.pool.Copy(content(index))};
    pair.dialer->Send(connection, frame);
    pair.acceptor->Send(pair.at_acceptor.from, frame);
  }
  REQUIRE(pair.RunUntil([&] {
    return pair.at_dialer.frames.size() + pair.at_acceptor.frames.size() == 2 * kFrames;
  }));
  for (uint32_t index = 0; index < kFrames; ++index) {
    REQUIRE((pair.at_dialer.frames[index].payload.view() == content(index) &&
             pair.at_acceptor.frames[index].payload.view() == content(index)));
  }
  CHECK(BothCards("send_rnr_err") == unready);
}

TEST_CASE("Chunks share posts and completions, are not copied, and leave the loop asleep") {
  constexpr size_t kChunks = 256;
  Pair pair(OneCard());
  SendChunks(pair, Open(pair), kChunks, 16 * kKiB);
  REQUIRE(pair.RunUntil([&] { return pair.at_acceptor.frames.size() == kChunks; }));
  const net::RdmaUsage sender = pair.dialer->rdma_usage();
  const net::RdmaUsage receiver = pair.acceptor->rdma_usage();
  CHECK((sender.written == kChunks && receiver.landed == kChunks));
  CHECK(sender.posts < kChunks / 2);
  CHECK(sender.completions < kChunks / 2);
  CHECK(sender.copies + receiver.copies == 0);
  // A loop that still polled would run thousands of handlers.
  CHECK(Eventually([&] { return pair.RunFor(absl::Milliseconds(200)) <= 1; }));
}

TEST_CASE("Both cards carry a connection's chunks") {
  constexpr size_t kChunks = 64;
  Pair pair({.rdma = net::RdmaOptions()});
  const net::ConnectionId connection = Open(pair);
  REQUIRE(pair.RunUntil(
      [&] { return CountHeld("qp", getpid()) == 8 && pair.acceptor->connections() == 1; }));
  const uint64_t first = CardCounter("rxe0", "rcvd_pkts");
  const uint64_t second = CardCounter("rxe1", "rcvd_pkts");
  SendChunks(pair, connection, kChunks, 64 * kKiB);
  REQUIRE(pair.RunUntil([&] { return pair.at_acceptor.frames.size() == kChunks; }));
  constexpr uint64_t kPackets = kChunks * 64 * kKiB / kRocePacketBytes;
  CHECK(CardCounter("rxe0", "rcvd_pkts") - first > kPackets / 3);
  CHECK(CardCounter("rxe1", "rcvd_pkts") - second > kPackets / 3);
}

TEST_CASE("A connection does without a card that does not answer") {
  Pair pair({.rdma = net::RdmaOptions()});
  pair.target.rails.front().to = "absent:1";
  CHECK(pair.dialer->CarrierOf(Open(pair)).name() == "rdma");
}

TEST_CASE(
    "Where RDMA does not connect, spare rails take over, and then TCP unless RDMA is required") {
  Pair pair({.rdma = net::RdmaOptions()});
  const auto [to, cause] = GENERATE(table<std::string, std::string>(
      {{"absent:1", "it has no RDMA port 'absent:1'"}, {"rxe1:1", "check that the"}}));
  // The two cards are on networks that nothing joins.
  pair.target.rails = {{"rxe0:1", to}};
  pair.dialer->Dial(pair.target, absl::Seconds(3));
  REQUIRE(pair.RunUntil([&] { return !pair.at_dialer.broken.ok(); }));
  CHECK_THAT(pair.at_dialer.broken.ToString(), ContainsSubstring(cause));

  pair.target.rdma_only = false;
  const net::Carrier carrier = pair.dialer->CarrierOf(Open(pair, absl::Seconds(6)));
  CHECK(carrier.name() == "tcp");
  CHECK_THAT(carrier.why_tcp, ContainsSubstring(cause));

  pair.target.spare_rails = {{"rxe1:1", "rxe1:1"}};
  CHECK(pair.dialer->CarrierOf(Open(pair, absl::Seconds(8))).name() == "rdma");
}

TEST_CASE("A peer without the token gets no queue pair") {
  Pair pair(OneCard(), "another");
  size_t most = 0;
  pair.Dial();
  REQUIRE(pair.RunUntil([&] {
    most = std::max(most, CountHeld("qp", getpid()));
    return !pair.at_dialer.broken.ok();
  }));
  // These are the dialer's own.
  CHECK(most <= 2);
}

TEST_CASE("Hundreds of queue pairs that connect at once all get in") {
  constexpr size_t kConnections = 20;
  Pair pair({.flows = net::kMaxFlows, .rdma = OneCard().rdma});
  for (size_t index = 0; index < kConnections; ++index) SendChunks(pair, pair.Dial(), 1, 1);
  CHECK(pair.RunUntil([&] {
    return pair.at_acceptor.frames.size() == kConnections &&
           pair.acceptor->connections() == kConnections &&
           CountHeld("qp", getpid()) == 2 * kConnections * net::kMaxFlows;
  }));
}

TEST_CASE("A card that cannot be opened is left out, unless it was named") {
  const std::string hide = "mount --bind /dev/null /dev/infiniband/uverbs1 && exec \"$@\"";
  const Arguments alone = {"unshare",
                           "--mount",
                           "sh",
                           "-c",
                           hide,
                           "sh",
                           std::filesystem::read_symlink("/proc/self/exe")};
  Process unnamed(alone + Arguments{"open"});
  CHECK(unnamed.Wait() == 0);
}

// The last test runs this one, with one card hidden.
TEST_CASE("open", "[.]") {
  memory::BufferPool pool;
  net::EventLoop loop;
  const auto cards = net::RdmaNetwork::Open(loop, pool, {}).value();
  CHECK(cards->ports().size() == 1);
  CHECK_THAT(cards->warnings().at(0), ContainsSubstring("not using every RDMA card: rxe1:1"));
  CHECK(!net::RdmaNetwork::Open(loop, pool, {.devices = {"rxe0", "rxe1"}}).ok());
}

// The next test runs this one as its peer.
TEST_CASE("echo", "[.]") {
  Pair pair(OneCard());
  // The child outlives its parent for a while, as a data loader's does.
  if (fork() == 0) _exit(static_cast<int>(sleep(20)));
  std::cerr << pair.port << "\n";
  CHECK(pair.RunUntil([&] {
    for (net::Frame& frame : std::exchange(pair.at_acceptor.frames, {})) {
      pair.acceptor->Send(pair.at_acceptor.from, std::move(frame));
    }
    return !pair.at_acceptor.broken.ok();
  }));
}

TEST_CASE("A killed peer is noticed within 5 s, idle or busy, and leaves nothing behind") {
  const size_t chunks = GENERATE(1, 400);
  Process peer({std::filesystem::read_symlink("/proc/self/exe"), "echo"});
  REQUIRE(Eventually([&] { return peer.err().ends_with('\n'); }));
  Pair pair(OneCard());
  pair.target.address = net::JoinHostPort("localhost", std::stoi(peer.err()));
  SendChunks(pair, pair.Dial(), chunks, 256 * kKiB);
  REQUIRE(pair.RunUntil([&] { return !pair.at_dialer.frames.empty(); }));
  CHECK(CountHeld("qp", getpid()) == 2);
  CHECK(CountHeld("mr", getpid()) > 0);

  const absl::Time killed_at = net::MonotonicNow();
  peer.Signal(SIGKILL);
  REQUIRE(pair.RunUntil([&] { return absl::IsUnavailable(pair.at_dialer.broken); }));
  CHECK(net::MonotonicNow() - killed_at < absl::Seconds(5));
  CHECK((chunks == 1 || pair.at_dialer.frames.size() < chunks));
  pair.at_dialer.frames.clear();
  pair.pool.Trim();
  CHECK(pair.pool.bytes() == 0);
  for (const char* kind : {"qp", "cq", "mr"}) CHECK(CountHeld(kind, getpid()) == 0);
}

}  // namespace
}  // namespace banyan::testing
