#include "net/transport/tcp_transport.h"

#include <deque>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "net/transport/tcp_connection.h"

namespace banyan {
namespace {

// Strangers may hold this many connections for this long. Past the count, the oldest is dropped.
constexpr size_t kMostUnauthenticated = 256;
constexpr absl::Duration kHandshakeTimeout = absl::Seconds(10);

// SOMAXCONN is 128 in the C library that Banyan is built against, and every shard dials at once.
constexpr int kBacklog = 4096;

asio::error_code Bind(asio::ip::tcp::acceptor& acceptor, const asio::ip::tcp::endpoint& endpoint) {
  asio::error_code error;
  acceptor.close(error);
  acceptor.open(endpoint.protocol(), error);
  if (!error) acceptor.set_option(asio::socket_base::reuse_address(true), error);
  if (!error) acceptor.bind(endpoint, error);
  if (!error) acceptor.listen(kBacklog, error);
  if (!error) fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
  return error;
}

}  // namespace

class TcpTransport::State {
 public:
  State(EventLoop& loop, BufferPool& pool, ClusterKey key)
      : context{loop, pool, std::move(key), nullptr,
                [this](ConnectionId id) { connections.erase(id); }},
        acceptor(loop.io()),
        pause_(loop.io()) {}

  std::pair<ConnectionId, std::shared_ptr<TcpConnection>> Add(Handshake::Side side) {
    const ConnectionId id{++added_};
    return *connections.emplace(id, std::make_shared<TcpConnection>(context, id, side)).first;
  }

  // The copy keeps the connection alive through a call that removes it.
  std::shared_ptr<TcpConnection> Find(ConnectionId id) const {
    const auto found = connections.find(id);
    return found == connections.end() ? nullptr : found->second;
  }

  std::vector<std::shared_ptr<TcpConnection>> All() const {
    std::vector<std::shared_ptr<TcpConnection>> all;
    all.reserve(connections.size());
    for (const auto& [id, connection] : connections) all.push_back(connection);
    return all;
  }

  void Accept() {
    acceptor.async_accept([this](const asio::error_code& error, asio::ip::tcp::socket socket) {
      if (error == asio::error::operation_aborted || !acceptor.is_open()) return;
      if (error) {
        // Out of descriptors, most likely. Trying again at once would spin.
        pause_.expires_after(std::chrono::milliseconds(100));
        return pause_.async_wait([this](const asio::error_code& cancelled) {
          if (!cancelled && acceptor.is_open()) Accept();
        });
      }
      const auto [id, connection] = Add(Handshake::Side::kAcceptor);
      connection->Adopt(std::move(socket), kHandshakeTimeout);
      LimitStrangers(id);
      Accept();
    });
  }

  TcpConnection::Context context;
  asio::ip::tcp::acceptor acceptor;
  uint16_t port = 0;
  absl::flat_hash_map<ConnectionId, std::shared_ptr<TcpConnection>> connections;
  std::vector<ConnectionId> unflushed;

 private:
  void LimitStrangers(ConnectionId newest) {
    std::erase_if(strangers_, [&](ConnectionId id) {
      const std::shared_ptr<TcpConnection> connection = Find(id);
      return connection == nullptr || connection->authenticated();
    });
    if (strangers_.size() >= kMostUnauthenticated) Find(strangers_.front())->Drop();
    strangers_.push_back(newest);
  }

  asio::steady_timer pause_;
  uint64_t added_ = 0;
  std::deque<ConnectionId> strangers_;
};

absl::StatusOr<std::unique_ptr<TcpTransport>> TcpTransport::Listen(EventLoop& loop,
                                                                   BufferPool& pool, ClusterKey key,
                                                                   const HostPort& bind) {
  auto state = std::make_unique<State>(loop, pool, std::move(key));
  asio::error_code error;
  const asio::ip::address ip = asio::ip::make_address(bind.host, error);
  for (uint32_t port = bind.port; port <= bind.last_port; ++port) {
    if (error && error != asio::error::address_in_use) break;
    error = Bind(state->acceptor, {ip, static_cast<uint16_t>(port)});
    if (!error) break;
  }
  if (!error) state->port = state->acceptor.local_endpoint(error).port();
  if (error) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", JoinHostPort(bind.host, bind.port),
                     bind.last_port > bind.port ? absl::StrCat("-", bind.last_port) : "", ": ",
                     error.message()));
  }
  state->Accept();
  return std::unique_ptr<TcpTransport>(new TcpTransport(std::move(state)));
}

TcpTransport::TcpTransport(std::unique_ptr<State> state) : state_(std::move(state)) {}

TcpTransport::~TcpTransport() {
  for (const std::shared_ptr<TcpConnection>& connection : state_->All()) connection->Drop();
}

uint16_t TcpTransport::port() const { return state_->port; }

size_t TcpTransport::connections() const { return state_->connections.size(); }

void TcpTransport::Observe(Observer& observer) { state_->context.observer = &observer; }

ConnectionId TcpTransport::Dial(const std::string& address, absl::Duration timeout) {
  const auto [id, connection] = state_->Add(Handshake::Side::kDialer);
  connection->Dial(address, timeout);
  return id;
}

void TcpTransport::Send(ConnectionId connection, Frame frame) {
  const auto found = state_->connections.find(connection);
  if (found != state_->connections.end() && found->second->Send(std::move(frame))) {
    state_->unflushed.push_back(connection);
  }
}

void TcpTransport::Close(ConnectionId connection) {
  if (const std::shared_ptr<TcpConnection> found = state_->Find(connection)) found->Close();
}

void TcpTransport::Flush() {
  for (const ConnectionId id : state_->unflushed) {
    if (const std::shared_ptr<TcpConnection> connection = state_->Find(id)) connection->Flush();
  }
  state_->unflushed.clear();
}

void TcpTransport::CloseAll() {
  asio::error_code ignored;
  state_->acceptor.close(ignored);
  for (const std::shared_ptr<TcpConnection>& connection : state_->All()) connection->Close();
}

}  // namespace banyan
