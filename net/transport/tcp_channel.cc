#include "net/transport/tcp_channel.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <asio/connect.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>

#include <fcntl.h>
#include <asio/steady_timer.hpp>
#include "base/status.h"
#include "net/io/address.h"
#include "net/io/closed_at_fork.h"
#include "net/transport/engine_router.h"

namespace banyan::net {
namespace {

using Tcp = asio::ip::tcp;

constexpr size_t kMinAwaited = 16 * kKiB;
constexpr absl::Duration kMaxNearby = absl::Milliseconds(2);

std::string CongestionControlOf(int socket) {
  std::array<char, 16> name{};
  socklen_t size = name.size() - 1;
  getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  return name.data();
}

bool SetCongestionControl(int socket, std::string_view name) {
  return setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), name.size()) == 0;
}

// Returns the system's default where that is a version of BBR, and otherwise nothing.
const std::string& DefaultBbr() {
  static const std::string kName =
      CongestionControlOf(Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get());
  static const std::string kNone;
  return kName.starts_with("bbr") ? kName : kNone;
}

// A Leftover is a socket that has been reset, whose last packets may not have left the machine.
struct Leftover {
  Tcp::socket socket;
  absl::AnyInvocable<void()> done;
  asio::steady_timer timer{socket.get_executor()};
  int looks_left = 1000;
};

void AwaitCard(std::unique_ptr<Leftover> leftover) {
  // Linux has SO_MEMINFO from 4.12 on. Its third number is the bytes that are queued for the card.
  constexpr int kMemoryInfo = 55;
  std::array<uint32_t, 3> memory{};
  socklen_t size = sizeof memory;
  getsockopt(leftover->socket.native_handle(), SOL_SOCKET, kMemoryInfo, memory.data(), &size);
  if (memory[2] == 0 || --leftover->looks_left == 0) return leftover->done();
  asio::steady_timer& timer = leftover->timer;
  timer.expires_after(std::chrono::milliseconds(1));
  timer.async_wait([leftover = std::move(leftover)](const asio::error_code&) mutable {
    AwaitCard(std::move(leftover));
  });
}

class TcpChannel final : public Channel, public std::enable_shared_from_this<TcpChannel> {
 public:
  TcpChannel(Tcp::socket socket, PagePipe& pipe)
      : pipe_(pipe), socket_(std::move(socket)), resolver_(socket_.get_executor()) {}

  void Dial(const std::string& address, uint32_t engine, std::string from_ip) {
    from_ip_ = std::move(from_ip);
    engine_ = engine;
    const HostPort target = ParseHostPort(address).value_or(HostPort());
    asio::error_code not_numeric;
    const asio::ip::address ip = asio::ip::make_address(target.host, not_numeric);
    // Asio starts a thread for its resolver, which an ip does not need.
    if (!not_numeric)
      return Connect(Tcp::resolver::results_type::create({ip, target.port}, "", "").begin());
    resolver_.async_resolve(
        target.host, std::to_string(target.port),
        [self = shared_from_this()](const asio::error_code& error,
                                    const Tcp::resolver::results_type& endpoints) {
          if (!self->outcome_) error ? self->Settle(error) : self->Connect(endpoints.begin());
        });
  }

  // The socket has connected, or never will.
  void Settle(const asio::error_code& error) {
    if (outcome_) return;
    outcome_ = error;
    if (!error) Tune();
    // A new socket has room for one byte. If it has broken, the next read says so.
    if (const uint8_t mark = kEngineMark + engine_; !error && engine_ != 0)
      send(socket_.native_handle(), &mark, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    Wake(kRead);
    Wake(kWrite);
  }

  absl::StatusOr<size_t> Move(Direction direction, std::span<iovec> vectors) override {
    if (!outcome_) return 0;
    if (*outcome_ == asio::error::no_descriptors)
      return absl::UnavailableError("too many open files; raise `ulimit -n`");
    if (*outcome_) return absl::UnavailableError(outcome_->message());
    if (direction == kWrite) return Outcome(Send(vectors, 0));
    msghdr message{.msg_iov = vectors.data(), .msg_iovlen = vectors.size()};
    return Outcome(recvmsg(socket_.native_handle(), &message, MSG_DONTWAIT));
  }

  bool lends_pages() const override { return true; }

  absl::StatusOr<size_t> Splice(std::span<iovec> copied, std::span<iovec> lent) override {
    size_t moved = 0;
    if (!copied.empty()) {
      BANYAN_ASSIGN_OR_RETURN(moved, Outcome(Send(copied, MSG_MORE)));
      if (moved < BytesIn(copied)) return moved;
    }
    // The pipe may take less than all, though the socket has room.
    while (!lent.empty()) {
      const std::optional<ssize_t> spliced = pipe_.Send(socket_.native_handle(), lent);
      // A copied seal could not take back the part of its payload that has been lent.
      if (!spliced && awaits_seal_) {
        errno = ENOBUFS;
        return Outcome(-1);
      }
      BANYAN_ASSIGN_OR_RETURN(size_t bytes, Outcome(spliced ? *spliced : Send(lent, 0)));
      if (bytes == 0) break;
      moved += bytes;
      awaits_seal_ = spliced && (bytes < BytesIn(lent) || lent.back().iov_len > 1);
      for (; !lent.empty() && bytes >= lent.front().iov_len; lent = lent.subspan(1))
        bytes -= lent.front().iov_len;
      if (lent.empty()) break;
      lent.front() = {static_cast<char*>(lent.front().iov_base) + bytes,
                      lent.front().iov_len - bytes};
    }
    return moved;
  }

  // A segment that is being sent again may wait for the card, though the seal behind it has left.
  void Recall(absl::AnyInvocable<void()> done) override {
    const sockaddr nowhere{.sa_family = AF_UNSPEC};
    std::ignore = connect(socket_.native_handle(), &nowhere, sizeof nowhere);
    in_children_.reset();
    AwaitCard(std::make_unique<Leftover>(std::move(socket_), std::move(done)));
  }

  // The process then wakes once for a chunk, and not for each of its packets.
  void ExpectAtLeast(size_t bytes) override {
    const int socket = socket_.native_handle();
    // Before Linux 4.18, a socket would wait for more than its buffer can hold.
    if (bytes >= kMinAwaited && std::cmp_greater(bytes, buffer_bytes_ / 4)) {
      socklen_t size = sizeof buffer_bytes_;
      getsockopt(socket, SOL_SOCKET, SO_RCVBUF, &buffer_bytes_, &size);
    }
    const int wanted =
        bytes < kMinAwaited ? 1 : std::min(static_cast<int>(bytes), buffer_bytes_ / 4);
    if (std::exchange(low_water_, wanted) != wanted)
      setsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, &wanted, sizeof wanted);
  }

  size_t Unread() override {
    int bytes = 0;
    if (low_water_ > 1) ioctl(socket_.native_handle(), SIOCINQ, &bytes);
    return bytes;
  }

  bool WasReset() override { return Info().tcpi_state == TCP_CLOSE; }

  absl::Duration round_trip() const override { return round_trip_; }

  size_t Backlog() override {
    int bytes = 0;
    ioctl(socket_.native_handle(), SIOCOUTQ, &bytes);
    return bytes;
  }

  bool over_tcp() const override { return true; }

  std::optional<absl::Duration> HeldByPeer() override {
    // Linux has these fields from 4.10 on. The C library that the build uses is older.
    struct {
      tcp_info known;
      std::array<uint64_t, 9> others;
      uint64_t rwnd_limited_us;
    } info{};
    static_assert(offsetof(decltype(info), rwnd_limited_us) == 176);
    socklen_t size = sizeof info;
    if (getsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
        size < sizeof info)
      return std::nullopt;
    return absl::Microseconds(info.rwnd_limited_us);
  }

  void EndWrites() override { shutdown(socket_.native_handle(), SHUT_WR); }

 private:
  tcp_info Info() {
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
  }

  ssize_t Send(std::span<iovec> vectors, int flags) {
    const msghdr message{.msg_iov = vectors.data(), .msg_iovlen = vectors.size()};
    return sendmsg(socket_.native_handle(), &message, flags | MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  absl::StatusOr<size_t> Outcome(ssize_t bytes) {
    if (bytes > 0) return bytes;
    if (bytes == 0) return PeerClosed();
    if (errno == EAGAIN || errno == EINTR) return 0;
    absl::Status error = absl::UnavailableError(std::system_category().message(errno));
    // This makes reading end too, after the bytes that the peer did send.
    shutdown(socket_.native_handle(), SHUT_RDWR);
    return error;
  }

  // Tries the endpoints in turn.
  void Connect(const Tcp::resolver::results_type::const_iterator& endpoint) {
    asio::error_code refusal;
    socket_.close(refusal);
    socket_.open(endpoint->endpoint().protocol(), refusal);
    // Asio would report a socket that it cannot open as an aborted operation.
    if (refusal == asio::error::no_descriptors) return Settle(refusal);
    AvoidBbr(socket_.native_handle());
    if (!from_ip_.empty()) {
      // The port is then chosen on connecting, so it need only be free toward this peer.
      const int on = 1;
      setsockopt(socket_.native_handle(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on);
      socket_.bind({asio::ip::make_address(from_ip_, refusal), 0}, refusal);
      if (refusal) return Settle(refusal);
    }
    socket_.async_connect(*endpoint, [self = shared_from_this(),
                                      next = std::next(endpoint)](const asio::error_code& error) {
      const bool last = next == Tcp::resolver::results_type::const_iterator();
      error && !last && !self->outcome_ ? self->Connect(next) : self->Settle(error);
    });
  }

  void Tune() {
    const int socket = socket_.native_handle();
    const auto set = [socket](int level, int option, int value) {
      setsockopt(socket, level, option, &value, sizeof value);
    };
    in_children_.emplace(socket);
    // Splicing has no flag that keeps a socket from blocking.
    fcntl(socket, F_SETFL, fcntl(socket, F_GETFL) | O_NONBLOCK);
    // The kernel has timed the handshake, so the load on neither process counts.
    round_trip_ = absl::Microseconds(Info().tcpi_rtt);
    if (round_trip_ > kMaxNearby && !DefaultBbr().empty())
      SetCongestionControl(socket, DefaultBbr());
    set(IPPROTO_TCP, TCP_NODELAY, 1);
    // A connection is always read, so this much silence means a cut link or a vanished host.
    set(IPPROTO_TCP, TCP_USER_TIMEOUT, 30'000);
    set(SOL_SOCKET, SO_KEEPALIVE, 1);
    set(IPPROTO_TCP, TCP_KEEPIDLE, 15);
    set(IPPROTO_TCP, TCP_KEEPINTVL, 5);
  }

  void Watch(Direction direction) override {
    if (!outcome_) return;
    socket_.async_wait(
        direction == kRead ? Tcp::socket::wait_read : Tcp::socket::wait_write,
        [self = shared_from_this(), direction](const auto&) { self->Wake(direction); });
  }

  void Release() override {
    outcome_ = asio::error::operation_aborted;
    asio::error_code ignored;
    in_children_.reset();
    socket_.close(ignored);
    resolver_.cancel();
  }

  PagePipe& pipe_;
  Tcp::socket socket_;
  absl::Duration round_trip_;
  bool awaits_seal_ = false;  // Pages have been lent, and their seal has not.
  int low_water_ = 1;
  int buffer_bytes_ = 0;  // This is the size of the receive buffer, which grows with use.
  uint32_t engine_ = 0;   // This is the peer's engine that a dialer wants.
  std::string from_ip_;
  std::optional<ClosedAtFork> in_children_;
  Tcp::resolver resolver_;
  std::optional<asio::error_code> outcome_;  // This is the outcome of connecting.
};

}  // namespace

// Without privileges, a process may have only Reno to choose.
void AvoidBbr(int socket) {
  if (!DefaultBbr().empty() && !SetCongestionControl(socket, "cubic"))
    SetCongestionControl(socket, "reno");
}

std::shared_ptr<Channel> DialTcp(asio::io_context& io, PagePipe& pipe, const std::string& address,
                                 uint32_t engine, std::string from_ip) {
  auto channel = std::make_shared<TcpChannel>(Tcp::socket(io), pipe);
  channel->Dial(address, engine, std::move(from_ip));
  return channel;
}

std::shared_ptr<Channel> AdoptTcp(Tcp::socket socket, PagePipe& pipe) {
  auto channel = std::make_shared<TcpChannel>(std::move(socket), pipe);
  channel->Settle({});
  return channel;
}

}  // namespace banyan::net
