#include "net/transport/tcp_connection.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <asio/connect.hpp>
#include <asio/post.hpp>
#include <utility>

#include "base/status.h"
#include "net/io/address.h"

namespace banyan {
namespace {

constexpr absl::Duration kLinger = absl::Seconds(1);

absl::Status Unavailable(const asio::error_code& error) {
  return absl::UnavailableError(error == asio::error::eof ? "the peer closed the connection"
                                                          : error.message());
}

void Tune(int socket) {
  const auto set = [socket](int level, int option, int value) {
    setsockopt(socket, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // A connection is always read, so this much silence means a cut link or a vanished host.
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 30'000);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 15);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 5);
}

}  // namespace

TcpConnection::TcpConnection(Context& context, ConnectionId id, Handshake::Side side)
    : context_(context),
      id_(id),
      dialed_(side == Handshake::Side::kDialer),
      socket_(context.loop.io()),
      resolver_(context.loop.io()),
      deadline_(context.loop.io()),
      handshake_(side, context.key, context.pool),
      writer_(context.pool) {}

void TcpConnection::Dial(const std::string& address, absl::Duration timeout) {
  BreakAfter(timeout, absl::UnavailableError(absl::StrCat(
                          "no answer within ", absl::FormatDuration(timeout),
                          "; check firewalls, and the peer's --advertise or --interface")));
  const HostPort target = ParseHostPort(address).value_or(HostPort());
  asio::error_code not_numeric;
  const asio::ip::address ip = asio::ip::make_address(target.host, not_numeric);
  if (!not_numeric) {
    // Asio starts a thread for its resolver, which an ip does not need.
    return Connect(asio::ip::tcp::resolver::results_type::create({ip, target.port}, "", ""));
  }
  resolver_.async_resolve(
      target.host, std::to_string(target.port),
      [self = shared_from_this()](const asio::error_code& error,
                                  const asio::ip::tcp::resolver::results_type& endpoints) {
        if (self->state_ != State::kConnecting) return;
        error ? self->Break(Unavailable(error)) : self->Connect(endpoints);
      });
}

void TcpConnection::Connect(const asio::ip::tcp::resolver::results_type& endpoints) {
  asio::async_connect(socket_, endpoints,
                      [self = shared_from_this()](const asio::error_code& error, const auto&) {
                        if (self->state_ != State::kConnecting) return;
                        if (error) return self->Break(Unavailable(error));
                        self->writer_.Append(self->handshake_.Hello());
                        self->Start();
                      });
}

void TcpConnection::Adopt(asio::ip::tcp::socket socket, absl::Duration timeout) {
  socket_ = std::move(socket);
  BreakAfter(timeout, absl::DeadlineExceededError("the peer did not finish its handshake"));
  Start();
}

void TcpConnection::Start() {
  state_ = State::kOpen;
  // A data loader's child process must not keep a dead worker's connections open.
  fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
  Tune(socket_.native_handle());
  Read();
  Flush();
}

void TcpConnection::Read() {
  const auto [payload, staging] = reader_.Space();
  const std::array buffers = {asio::buffer(payload.data(), payload.size()),
                              asio::buffer(staging.data(), staging.size())};
  socket_.async_read_some(
      buffers, [self = shared_from_this()](const asio::error_code& error, size_t bytes) {
        if (self->state_ != State::kOpen) return;
        if (error) return self->Break(Unavailable(error));
        self->context_.loop.RequestTurn();
        if (absl::Status status = self->reader_.Commit(bytes, *self); !status.ok()) {
          return self->Break(status);
        }
        if (self->state_ == State::kOpen) self->Read();
      });
}

absl::Status TcpConnection::Expect(const FrameHeader& header) {
  return handshake_.done() ? absl::OkStatus() : handshake_.Expect(header);
}

Payload TcpConnection::Place(const FrameHeader& header) {
  return handshake_.done() && state_ == State::kOpen ? context_.observer->Place(id_, header)
                                                     : context_.pool.Take(header.payload_bytes);
}

absl::Status TcpConnection::Take(Frame frame) {
  if (handshake_.done()) {
    if (state_ == State::kOpen) context_.observer->OnFrame(id_, std::move(frame));
    return absl::OkStatus();
  }
  BANYAN_ASSIGN_OR_RETURN(std::optional<Frame> answer, handshake_.Answer(frame));
  if (answer) writer_.Append(*std::move(answer));
  if (handshake_.done()) {
    deadline_.cancel();
    for (Frame& queued : std::exchange(before_handshake_, {})) writer_.Append(std::move(queued));
  }
  Flush();
  return absl::OkStatus();
}

bool TcpConnection::Send(Frame frame) {
  if (state_ == State::kClosing) return false;
  if (!handshake_.done()) {
    before_handshake_.push_back(std::move(frame));
    return false;
  }
  writer_.Append(std::move(frame));
  return !std::exchange(flush_due_, true);
}

void TcpConnection::Flush() {
  flush_due_ = false;
  if (awaiting_room_ || state_ == State::kGone) return;
  while (!writer_.empty()) {
    std::array<iovec, 128> vectors;
    const msghdr message{.msg_iov = vectors.data(), .msg_iovlen = writer_.Peek(vectors)};
    const ssize_t written = sendmsg(socket_.native_handle(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (written >= 0) {
      writer_.Consume(written);
    } else if (errno == EAGAIN) {
      awaiting_room_ = true;
      socket_.async_wait(asio::socket_base::wait_write, [self = shared_from_this()](const auto&) {
        self->awaiting_room_ = false;
        self->Flush();
      });
      return;
    } else if (errno != EINTR) {
      // The reading side reports the break, after the frames that the peer did send.
      writer_.Clear();
      shutdown(socket_.native_handle(), SHUT_RDWR);
    }
  }
  if (state_ == State::kClosing) shutdown(socket_.native_handle(), SHUT_WR);
}

void TcpConnection::Close() {
  if (state_ == State::kClosing) return;
  if (!handshake_.done()) return Drop();
  state_ = State::kClosing;
  // The pending read may point into a caller's tensor.
  asio::error_code ignored;
  socket_.cancel(ignored);
  reader_.Abandon();
  BreakAfter(kLinger, absl::OkStatus());
  ReadToEnd();
  Flush();
}

// Closing a socket with unread bytes resets it, and the peer could lose the last frames.
void TcpConnection::ReadToEnd() {
  socket_.async_wait(asio::socket_base::wait_read, [self = shared_from_this()](const auto&) {
    if (self->state_ != State::kClosing) return;
    const ssize_t bytes =
        recv(self->socket_.native_handle(), nullptr, kMaxPayloadBytes, MSG_TRUNC | MSG_DONTWAIT);
    bytes > 0 || (bytes < 0 && errno == EAGAIN) ? self->ReadToEnd() : self->Drop();
  });
}

void TcpConnection::BreakAfter(absl::Duration timeout, absl::Status cause) {
  deadline_.expires_after(absl::ToChronoNanoseconds(timeout));
  deadline_.async_wait(
      [self = shared_from_this(), cause = std::move(cause)](const auto& cancelled) {
        if (!cancelled && (self->closing() || !self->authenticated())) self->Break(cause);
      });
}

void TcpConnection::Break(const absl::Status& cause) {
  const bool observed =
      (state_ == State::kConnecting || state_ == State::kOpen) && (dialed_ || handshake_.done());
  Drop();
  if (observed) context_.observer->OnBroken(id_, cause);
}

void TcpConnection::Drop() {
  if (std::exchange(state_, State::kGone) == State::kGone) return;
  asio::error_code ignored;
  socket_.close(ignored);
  resolver_.cancel();
  deadline_.cancel();
  reader_.Abandon();
  writer_.Clear();
  before_handshake_.clear();
  context_.loop.RequestTurn();
  context_.on_gone(id_);
}

}  // namespace banyan
