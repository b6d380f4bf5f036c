// What every kind of connection must do, over real sockets and real shared memory.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <deque>
#include <tuple>

#include "net/transport/socket_transport.h"
#include "tests/support/process.h"
#include "tests/support/sockets.h"

namespace banyan {
namespace {

template <bool shared_memory, uint32_t flows, uint32_t io_threads>
struct Kind {
  static std::unique_ptr<SocketTransport> Listen(EventLoop& loop, BufferPool& pool,
                                                 const ClusterKey& key) {
    return SocketTransport::Listen(loop, pool, key, {"127.0.0.1"}, io_threads).value();
  }
  // With shared memory the address is of no use, so that a fall back to TCP fails.
  static DialTarget Target(const SocketTransport& peer) {
    if (shared_memory) return {.address = "127.0.0.1:0", .local_name = peer.local_name()};
    return {.address = JoinHostPort("localhost", peer.port()), .flows = flows};
  }
};

using Tcp = Kind<false, 1, 0>;
using SharedMemory = Kind<true, 1, 0>;
using Kinds = std::tuple<Tcp, Kind<false, 4, 0>, Kind<false, 4, 2>, SharedMemory, Kind<true, 1, 2>>;

struct Recorder final : Transport::Observer {
  explicit Recorder(BufferPool& buffers) : pool(buffers) {}

  Payload Place(ConnectionId /*connection*/, const FrameHeader& header) override {
    placed = true;
    return target.empty() ? pool.Take(header.payload_bytes)
                          : Payload(nullptr, target.data(), header.payload_bytes);
  }
  void OnFrame(ConnectionId connection, Frame frame) override {
    from = connection;
    frames.push_back(std::move(frame));
  }
  void OnBroken(ConnectionId /*connection*/, const absl::Status& cause) override { broken = cause; }

  BufferPool& pool;
  std::string target;
  bool placed = false;
  ConnectionId from{};
  std::vector<Frame> frames;
  absl::Status broken;
};

template <typename Type>
struct Pair {
  explicit Pair(const std::string& acceptor_token = "secret")
      : dialer(Type::Listen(loop, pool, ClusterKey("secret"))),
        acceptor(Type::Listen(loop, pool, ClusterKey(acceptor_token))) {
    dialer->Observe(at_dialer);
    acceptor->Observe(at_acceptor);
  }

  ConnectionId Dial() { return dialer->Dial(Type::Target(*acceptor), testing::kPatience); }

  // The loop runs once for each Pair, so a test is one script that `step` carries on.
  bool RunUntil(const std::function<bool()>& step) {
    const absl::Time deadline = MonotonicNow() + testing::kPatience;
    bool done = false;
    loop.Run([&](absl::Time now) {
      done = done || step();
      dialer->Flush();
      if (acceptor) acceptor->Flush();
      if (done || now > deadline) loop.Stop();
      return now + absl::Milliseconds(10);
    });
    return done;
  }

  BufferPool pool;
  Recorder at_dialer{pool};
  Recorder at_acceptor{pool};
  EventLoop loop;
  decltype(Type::Listen(loop, pool, ClusterKey(""))) dialer;
  decltype(dialer) acceptor;
};

TEMPLATE_LIST_TEST_CASE("Frames sent before the handshake arrive in order, and can be answered", "",
                        Kinds) {
  Pair<TestType> pair;
  const ConnectionId connection = pair.Dial();
  const auto content = [](uint32_t index) {
    return std::string(index % 7 == 0 ? 1 << 20 : index, static_cast<char>(index));
  };
  for (uint32_t index = 0; index < 200; ++index) {
    pair.dialer->Send(connection, {{.type = FrameType::kUp, .value = index},
                                   IndexSet::Of(index),
                                   pair.pool.Copy(content(index))});
  }
  REQUIRE(pair.RunUntil([&] {
    for (Frame& frame : std::exchange(pair.at_acceptor.frames, {})) {
      pair.acceptor->Send(pair.at_acceptor.from, std::move(frame));
    }
    return pair.at_dialer.frames.size() == 200;
  }));
  for (uint32_t index = 0; index < 200; ++index) {
    const Frame& frame = pair.at_dialer.frames[index];
    REQUIRE((frame.header.value == index && frame.ranks == IndexSet::Of(index) &&
             frame.payload.view() == content(index)));
  }
}

TEMPLATE_LIST_TEST_CASE("A payload lands where the observer says, and Close delivers it first", "",
                        Kinds) {
  Pair<TestType> pair;
  const std::string content(8 * kMiB, 'x');
  const ConnectionId connection = pair.Dial();
  pair.dialer->Send(connection, {{.type = FrameType::kCredit}});
  REQUIRE(pair.RunUntil([&] {
    if (!pair.at_acceptor.frames.empty() && pair.at_acceptor.target.empty()) {
      pair.at_acceptor.target.resize(content.size());
      pair.dialer->Send(connection, {{.type = FrameType::kDown}, {}, pair.pool.Copy(content)});
      pair.dialer->Close(connection);
    }
    return !pair.at_acceptor.broken.ok() && pair.dialer->connections() == 0;
  }));
  CHECK((pair.at_acceptor.target == content));
  CHECK(pair.at_dialer.broken.ok());
}

TEMPLATE_LIST_TEST_CASE("A peer that vanishes breaks the connection", "", Kinds) {
  Pair<TestType> pair;
  pair.dialer->Send(pair.Dial(), {{.type = FrameType::kCredit}});
  CHECK(pair.RunUntil([&] {
    if (!pair.at_acceptor.frames.empty()) pair.acceptor.reset();
    return absl::IsUnavailable(pair.at_dialer.broken);
  }));
}

TEMPLATE_LIST_TEST_CASE("Without the token, no frame gets through", "", Kinds) {
  Pair<TestType> pair("another secret");
  pair.dialer->Send(pair.Dial(), {{.type = FrameType::kCredit}});
  REQUIRE(pair.RunUntil([&] { return !pair.at_dialer.broken.ok(); }));
  CHECK(pair.at_acceptor.frames.empty());
  CHECK(pair.acceptor->connections() == 0);
}

TEMPLATE_LIST_TEST_CASE("After Close, a payload that was arriving is left alone", "", Kinds) {
  Pair<TestType> pair;
  pair.at_acceptor.target.assign(kMaxPayloadBytes, 'o');
  const ConnectionId connection = pair.Dial();
  pair.dialer->Send(connection, {{.type = FrameType::kCredit}});
  pair.dialer->Send(
      connection,
      {{.type = FrameType::kDown}, {}, pair.pool.Copy(std::string(kMaxPayloadBytes, 'x'))});
  std::string at_close;
  REQUIRE(pair.RunUntil([&] {
    if (pair.at_acceptor.placed && !pair.at_acceptor.frames.empty() && at_close.empty()) {
      pair.acceptor->Close(pair.at_acceptor.from);
      at_close = pair.at_acceptor.target;
    }
    return !at_close.empty() && pair.acceptor->connections() == 0 &&
           pair.dialer->connections() == 0;
  }));
  CHECK(at_close.back() == 'o');
  CHECK((pair.at_acceptor.target == at_close));
}

TEST_CASE("Chunks that a peer keeps stay intact past the outbox's slots, and past the sender") {
  Pair<SharedMemory> pair;
  const auto content = [](size_t index) {
    return std::string(64 * kKiB, static_cast<char>(index));
  };
  const std::vector<Frame>& frames = pair.at_acceptor.frames;
  ConnectionId connection = pair.Dial();
  size_t sent = 0;
  const auto step = [&] {
    if (frames.size() < sent) return false;
    if (sent == 100) {
      pair.dialer->Close(connection);
      if (pair.dialer->connections() > 0) return false;
      connection = pair.Dial();
    }
    pair.dialer->Send(connection, {{.type = FrameType::kUp}, {}, pair.pool.Copy(content(sent++))});
    return sent > 120;
  };
  REQUIRE(pair.RunUntil(step));
  pair.dialer.reset();
  for (size_t index = 0; index < frames.size(); ++index) {
    CAPTURE(index);
    REQUIRE((frames[index].payload.view() == content(index)));
    // One that was copied out of the ring is the pool's.
    REQUIRE(frames[index].payload.reusable() == (index >= 64 && index < 100));
  }
}

TEST_CASE("Where nothing answers under the local name, as in another container, TCP is used") {
  Pair<Tcp> pair;
  DialTarget target = Tcp::Target(*pair.acceptor);
  target.local_name = pair.acceptor->local_name() + "-elsewhere";
  pair.dialer->Send(pair.dialer->Dial(target, testing::kPatience), {{.type = FrameType::kCredit}});
  CHECK(pair.RunUntil([&] { return !pair.at_acceptor.frames.empty(); }));
}

TEST_CASE("A dial that is never answered breaks at its deadline") {
  testing::Socket silent;
  const uint16_t port = silent.Reserve();
  silent.Listen();
  Pair<Tcp> pair;
  pair.dialer->Dial({.address = JoinHostPort("127.0.0.1", port), .flows = 3},
                    absl::Milliseconds(50));
  REQUIRE(pair.RunUntil([&] { return !pair.at_dialer.broken.ok(); }));
  CHECK(pair.at_dialer.broken.message().starts_with("no answer within 50ms"));
}

TEST_CASE("Silent strangers cannot use up a daemon's descriptors or keep members out") {
  Pair<Tcp> pair;
  std::deque<testing::Socket> strangers(300);
  for (testing::Socket& stranger : strangers) REQUIRE(stranger.Connect(pair.acceptor->port()));
  pair.dialer->Send(pair.Dial(), {{.type = FrameType::kCredit}});
  REQUIRE(pair.RunUntil([&] { return !pair.at_acceptor.frames.empty(); }));
  CHECK(pair.acceptor->connections() == 256);
}

}  // namespace
}  // namespace banyan
