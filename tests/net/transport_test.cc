// TCP and shared memory, beyond what the common suite asks of every transport.
#include <openssl/ssl.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <deque>

#include "absl/strings/match.h"
#include "tests/net/pair.h"
#include "tests/support/certificates.h"
#include "tests/support/sockets.h"

namespace banyan::testing {

std::vector<Kind> Kinds() {
  return {{.name = "TCP"},
          {.name = "4 flows", .flows = 4},
          {.name = "TLS", .tls = true},
          {.name = "TLS and 4 flows", .flows = 4, .tls = true},
          {.name = "shared memory", .shared_memory = true}};
}

namespace {

TEST_CASE("Chunks that a peer keeps stay intact past the outbox's slots, and past the sender") {
  Pair pair({.shared_memory = true});
  const auto content = [](size_t index) {
    return std::string(64 * kKiB, static_cast<char>(index));
  };
  const std::vector<net::Frame>& frames = pair.at_acceptor.frames;
  net::ConnectionId connection = pair.Dial();
  size_t sent = 0;
  const auto step = [&] {
    if (frames.size() < sent) return false;
    if (sent == 100) {
      pair.dialer->Close(connection);
      if (pair.dialer->connections() > 0) return false;
      connection = pair.Dial();
    }
    pair.dialer->Send(connection,
                      {{.type = net::FrameType::kUp}, {}, pair.pool.Copy(content(sent++))});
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

TEST_CASE("What an owner writes into a buffer that it has got back never reaches the peer") {
  Pair pair({});
  const net::ConnectionId connection = pair.Dial();
  std::string first(64 * kKiB, 'a');
  std::string second(48 * kKiB, 'b');
  bool first_returned = false;
  bool second_returned = false;
  const auto send = [&](std::string& bytes, bool& returned) {
    pair.dialer->Send(connection,
                      {{.type = net::FrameType::kDown}, {}, Lend(bytes.data(), bytes.size(), [&] {
                         returned = true;
                         std::ranges::fill(bytes, '!');
                       })});
    pair.dialer->Flush();
  };
  send(first, first_returned);
  REQUIRE(pair.RunUntil([&] { return first_returned; }));

  // The socket takes all of the second, which the peer has no turn to read.
  send(second, second_returned);
  CHECK(!second_returned);
  pair.dialer->Abort(connection);
  REQUIRE(pair.RunUntil([&] { return second_returned && !pair.at_acceptor.broken.ok(); }));
  REQUIRE(pair.at_acceptor.frames.size() == 1);
  CHECK((pair.at_acceptor.frames[0].payload.view() == std::string(64 * kKiB, 'a')));
  CHECK(absl::StrContains(pair.at_acceptor.broken.message(), "before a chunk was read"));
}

TEST_CASE("Where nothing answers under the local name, as in another container, TCP is used") {
  Pair pair(Kind{});
  net::DialTarget target = pair.target;
  target.local_name = pair.acceptor->local_name() + "-elsewhere";
  pair.dialer->Send(pair.dialer->Dial(target, kPatience), {{.type = net::FrameType::kCredit}});
  CHECK(pair.RunUntil([&] { return !pair.at_acceptor.frames.empty(); }));
}

TEST_CASE("Under TLS, a peer that has the token but no certificate of the authority gets nowhere") {
  Pair pair({.tls = true});
  const testing::Certificates own = testing::MakeCertificates();
  std::shared_ptr<const net::TlsFiles> tls;
  SECTION("none at all") {}
  SECTION("another authority's") {
    tls = net::TlsFiles::Read(own.authority, own.certificate, own.key).value();
    // It trusts anybody, so the refusal is the acceptor's.
    SSL_CTX_set_verify(tls->context.get(), SSL_VERIFY_NONE, nullptr);
  }
  pair.dialer =
      std::make_unique<net::NetworkTransport>(pair.loop, pair.pool, net::ClusterKey("secret", tls));
  pair.dialer->Observe(pair.at_dialer);
  pair.dialer->Send(pair.Dial(), {{.type = net::FrameType::kCredit}});
  REQUIRE(pair.RunUntil([&] { return !pair.at_dialer.broken.ok(); }));
  CHECK(pair.at_acceptor.frames.empty());
}

TEST_CASE("A dial that is never answered breaks at its deadline") {
  Socket silent;
  const uint16_t port = silent.Reserve();
  silent.Listen();
  Pair pair(Kind{});
  pair.dialer->Dial({.address = net::JoinHostPort("127.0.0.1", port), .flows = 3},
                    absl::Milliseconds(50));
  REQUIRE(pair.RunUntil([&] { return !pair.at_dialer.broken.ok(); }));
  CHECK(pair.at_dialer.broken.message().starts_with("no answer within 50ms"));
}

TEST_CASE("Lent pages are back by the end of a round, whichever flows they took") {
  constexpr size_t kChunks = 8;
  constexpr size_t kBytes = 32 * kKiB;
  std::string tensor(kChunks * kBytes, 'x');
  bool returned = false;
  Pair pair({.flows = 4});
  const net::ConnectionId connection = pair.Dial();
  pair.RunFor(absl::Milliseconds(50));
  memory::Payload source = Lend(tensor.data(), tensor.size(), [&] { returned = true; });
  for (size_t index = 0; index < kChunks; ++index) {
    pair.dialer->Send(connection,
                      {{.type = net::FrameType::kUp}, {}, source.Slice(index * kBytes, kBytes)});
  }
  source = {};
  REQUIRE(pair.RunUntil([&] { return pair.at_acceptor.frames.size() == kChunks; }));
  pair.acceptor->Send(pair.at_acceptor.from, {{.type = net::FrameType::kFinish}});
  REQUIRE(pair.RunUntil([&] { return !pair.at_dialer.frames.empty(); }));
  CHECK(returned);
}

TEST_CASE("Silent strangers cannot use up a daemon's descriptors or keep members out") {
  Pair pair(Kind{});
  std::deque<Socket> strangers(300);
  for (Socket& stranger : strangers) REQUIRE(stranger.Connect(pair.port));
  pair.dialer->Send(pair.Dial(), {{.type = net::FrameType::kCredit}});
  REQUIRE(pair.RunUntil([&] { return !pair.at_acceptor.frames.empty(); }));
  CHECK(pair.acceptor->connections() == 256);
}

}  // namespace
}  // namespace banyan::testing
