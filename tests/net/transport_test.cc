// What every Transport must do, over real connections. A new one needs only a factory here.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <deque>

#include "net/transport/tcp_transport.h"
#include "tests/support/process.h"
#include "tests/support/sockets.h"

namespace banyan {
namespace {

struct Tcp {
  static std::unique_ptr<TcpTransport> Listen(EventLoop& loop, BufferPool& pool,
                                              const ClusterKey& key) {
    return TcpTransport::Listen(loop, pool, key, {"127.0.0.1"}).value();
  }
};

struct Recorder final : Transport::Observer {
  explicit Recorder(BufferPool& buffers) : pool(buffers) {}

  Payload Place(ConnectionId /*connection*/, const FrameHeader& header) override {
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
  ConnectionId from{};
  std::vector<Frame> frames;
  absl::Status broken;
};

template <typename Kind>
struct Pair {
  explicit Pair(const std::string& acceptor_token = "secret")
      : dialer(Kind::Listen(loop, pool, ClusterKey("secret"))),
        acceptor(Kind::Listen(loop, pool, ClusterKey(acceptor_token))) {
    dialer->Observe(at_dialer);
    acceptor->Observe(at_acceptor);
  }

  ConnectionId Dial(uint16_t port = 0, absl::Duration timeout = testing::kPatience) {
    return dialer->Dial(JoinHostPort("localhost", port != 0 ? port : acceptor->port()), timeout);
  }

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
  decltype(Kind::Listen(loop, pool, ClusterKey(""))) dialer;
  decltype(dialer) acceptor;
};

TEMPLATE_TEST_CASE("Frames sent before the handshake arrive in order, and can be answered", "",
                   Tcp) {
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

TEMPLATE_TEST_CASE("A payload lands where the observer says, and Close delivers it first", "",
                   Tcp) {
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

TEMPLATE_TEST_CASE("A peer that vanishes breaks the connection", "", Tcp) {
  Pair<TestType> pair;
  pair.dialer->Send(pair.Dial(), {{.type = FrameType::kCredit}});
  CHECK(pair.RunUntil([&] {
    if (!pair.at_acceptor.frames.empty()) pair.acceptor.reset();
    return absl::IsUnavailable(pair.at_dialer.broken);
  }));
}

TEMPLATE_TEST_CASE("Without the token, no frame gets through", "", Tcp) {
  Pair<TestType> pair("another secret");
  pair.dialer->Send(pair.Dial(), {{.type = FrameType::kCredit}});
  REQUIRE(pair.RunUntil([&] { return !pair.at_dialer.broken.ok(); }));
  CHECK(pair.at_acceptor.frames.empty());
  CHECK(pair.acceptor->connections() == 0);
}

TEST_CASE("A dial that is never answered breaks at its deadline") {
  testing::Socket silent;
  const uint16_t port = silent.Reserve();
  silent.Listen();
  Pair<Tcp> pair;
  pair.Dial(port, absl::Milliseconds(50));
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
