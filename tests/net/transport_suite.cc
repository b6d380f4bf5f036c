// What every kind of connection must do, over real sockets, shared memory and queue pairs.
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <csignal>

#include "tests/net/pair.h"

namespace banyan::testing {
namespace {

TEST_CASE("Frames sent before the handshake arrive in order, and can be answered") {
  const Kind kind = GENERATE(from_range(Kinds()));
  CAPTURE(kind.name);
  Pair pair(kind);
  const net::ConnectionId connection = pair.Dial();
  const auto content = [](uint32_t index) {
    const size_t size = index % 7 == 0 ? kMiB : index % 7 == 3 ? index * 61 : index;
    return std::string(size, static_cast<char>(index));
  };
  for (uint32_t index = 0; index < 200; ++index) {
    pair.dialer->Send(connection, {{.type = net::FrameType::kUp, .value = index},
                                   net::IndexSet::Of(index),
                                   pair.pool.Copy(content(index))});
  }
  REQUIRE(pair.RunUntil([&] {
    for (net::Frame& frame : std::exchange(pair.at_acceptor.frames, {})) {
      pair.acceptor->Send(pair.at_acceptor.from, std::move(frame));
    }
    return pair.at_dialer.frames.size() == 200 || !pair.at_dialer.broken.ok();
  }));
  REQUIRE(pair.at_dialer.broken == absl::OkStatus());
  for (uint32_t index = 0; index < 200; ++index) {
    const net::Frame& frame = pair.at_dialer.frames[index];
    REQUIRE((frame.header.value == index && frame.ranks == net::IndexSet::Of(index) &&
             frame.payload.view() == content(index)));
  }
}

TEST_CASE("A payload lands where the observer says, and Close delivers it first") {
  const Kind kind = GENERATE(from_range(Kinds()));
  CAPTURE(kind.name);
  // Close waits for a second, in which an emulated card moves little.
  const std::string content(kind.rdma ? 256 * kKiB : 8 * kMiB, 'x');
  std::string target(content.size(), 'o');
  Pair pair(kind);
  const net::ConnectionId connection = pair.Dial();
  pair.dialer->Send(connection, {{.type = net::FrameType::kCredit}});
  REQUIRE(pair.RunUntil([&] { return !pair.at_acceptor.frames.empty(); }));
  pair.at_acceptor.place = [&](const net::FrameHeader&) {
    return Lend(target.data(), target.size());
  };
  pair.dialer->Send(connection, {{.type = net::FrameType::kDown}, {}, pair.pool.Copy(content)});
  pair.dialer->Close(connection);
  REQUIRE(pair.RunUntil(
      [&] { return !pair.at_acceptor.broken.ok() && pair.dialer->connections() == 0; }));
  CHECK(pair.at_acceptor.frames.size() == 2);
  CHECK((target == content));
  CHECK(pair.at_dialer.broken.ok());
}

TEST_CASE("A peer that vanishes breaks the connection, though a child that it forked lives on") {
  const Kind kind = GENERATE(from_range(Kinds()));
  CAPTURE(kind.name);
  Pair pair(kind);
  pair.dialer->Send(pair.Dial(), {{.type = net::FrameType::kCredit}});
  REQUIRE(pair.RunUntil([&] { return !pair.at_acceptor.frames.empty(); }));
  const pid_t child = fork();
  if (child == 0) _exit(pause());
  pair.acceptor.reset();
  CHECK(pair.RunUntil([&] { return absl::IsUnavailable(pair.at_dialer.broken); }));
  kill(child, SIGKILL);
  CHECK(waitpid(child, nullptr, 0) == child);
}

TEST_CASE("Without the token, no frame gets through") {
  const Kind kind = GENERATE(from_range(Kinds()));
  CAPTURE(kind.name);
  Pair pair(kind, "another secret");
  pair.dialer->Send(pair.Dial(), {{.type = net::FrameType::kCredit}});
  REQUIRE(pair.RunUntil([&] { return !pair.at_dialer.broken.ok(); }));
  CHECK(pair.at_acceptor.frames.empty());
  CHECK(pair.acceptor->connections() == 0);
}

TEST_CASE("After Close, a payload that was arriving is given back, and then left alone") {
  const Kind kind = GENERATE(from_range(Kinds()));
  CAPTURE(kind.name);
  std::string target(net::kMaxPayloadBytes, 'o');
  std::string when_returned;
  Pair pair(kind);
  const net::ConnectionId connection = pair.Dial();
  pair.dialer->Send(connection, {{.type = net::FrameType::kCredit}});
  REQUIRE(pair.RunUntil([&] { return !pair.at_acceptor.frames.empty(); }));
  bool placed = false;
  pair.at_acceptor.place = [&](const net::FrameHeader&) {
    placed = true;
    return Lend(target.data(), target.size(), [&] { when_returned = target; });
  };
  pair.dialer->Send(
      connection,
      {{.type = net::FrameType::kDown}, {}, pair.pool.Copy(std::string(target.size(), 'x'))});
  REQUIRE(pair.RunUntil([&] { return placed; }));
  pair.acceptor->Close(pair.at_acceptor.from);
  // A card has to be stopped first, and may get to the end before it is.
  if (!kind.rdma) CHECK(when_returned.ends_with('o'));
  REQUIRE(pair.RunUntil(
      [&] { return pair.acceptor->connections() == 0 && pair.dialer->connections() == 0; }));
  CHECK(pair.at_acceptor.frames.size() == 1);
  CHECK((target == when_returned));
}

}  // namespace
}  // namespace banyan::testing
