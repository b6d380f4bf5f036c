#include "net/transport/tcp_channel.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <asio/connect.hpp>
#include <optional>
#include <system_error>

#include "net/io/address.h"
#include "net/io/closed_at_fork.h"
#include "net/transport/engine_router.h"

namespace banyan::net {
namespace {

using Tcp = asio::ip::tcp;

class TcpChannel final : public Channel, public std::enable_shared_from_this<TcpChannel> {
 public:
  explicit TcpChannel(Tcp::socket socket)
      : socket_(std::move(socket)), resolver_(socket_.get_executor()) {}

  void Dial(const std::string& address, uint32_t engine) {
    engine_ = engine;
    const HostPort target = ParseHostPort(address).value_or(HostPort());
    asio::error_code not_numeric;
    const asio::ip::address ip = asio::ip::make_address(target.host, not_numeric);
    // Asio starts a thread for its resolver, which an ip does not need.
    if (!not_numeric)
      return Connect(Tcp::resolver::results_type::create({ip, target.port}, "", ""));
    resolver_.async_resolve(
        target.host, std::to_string(target.port),
        [self = shared_from_this()](const asio::error_code& error,
                                    const Tcp::resolver::results_type& endpoints) {
          if (!self->outcome_) error ? self->Settle(error) : self->Connect(endpoints);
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
    const int socket = socket_.native_handle();
    msghdr message{.msg_iov = vectors.data(), .msg_iovlen = vectors.size()};
    const ssize_t bytes = direction == kRead
                              ? recvmsg(socket, &message, MSG_DONTWAIT)
                              : sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (bytes > 0) return bytes;
    if (bytes == 0) return PeerClosed();
    if (errno == EAGAIN || errno == EINTR) return 0;
    absl::Status error = absl::UnavailableError(std::system_category().message(errno));
    // This makes reading end too, after the bytes that the peer did send.
    shutdown(socket, SHUT_RDWR);
    return error;
  }

  size_t Backlog() override {
    int bytes = 0;
    ioctl(socket_.native_handle(), SIOCOUTQ, &bytes);
    return bytes;
  }

  void EndWrites() override { shutdown(socket_.native_handle(), SHUT_WR); }

 private:
  void Connect(const Tcp::resolver::results_type& endpoints) {
    // Asio would report a socket that it cannot open as an aborted operation.
    asio::error_code refusal;
    socket_.open(endpoints.begin()->endpoint().protocol(), refusal);
    if (refusal == asio::error::no_descriptors) return Settle(refusal);
    asio::async_connect(socket_, endpoints,
                        [self = shared_from_this()](const asio::error_code& error, const auto&) {
                          self->Settle(error);
                        });
  }

  void Tune() {
    const int socket = socket_.native_handle();
    const auto set = [socket](int level, int option, int value) {
      setsockopt(socket, level, option, &value, sizeof value);
    };
    in_children_.emplace(socket);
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

  Tcp::socket socket_;
  uint32_t engine_ = 0;  // This is the peer's engine that a dialer wants.
  std::optional<ClosedAtFork> in_children_;
  Tcp::resolver resolver_;
  std::optional<asio::error_code> outcome_;  // This is the outcome of connecting.
};

}  // namespace

std::shared_ptr<Channel> DialTcp(asio::io_context& io, const std::string& address,
                                 uint32_t engine) {
  auto channel = std::make_shared<TcpChannel>(Tcp::socket(io));
  channel->Dial(address, engine);
  return channel;
}

std::shared_ptr<Channel> AdoptTcp(Tcp::socket socket) {
  auto channel = std::make_shared<TcpChannel>(std::move(socket));
  channel->Settle({});
  return channel;
}

}  // namespace banyan::net
