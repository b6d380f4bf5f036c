// The Transport over TCP. It runs on an event loop, which outlives it.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "net/io/address.h"
#include "net/io/event_loop.h"
#include "net/transport/transport.h"
#include "net/wire/buffer_pool.h"
#include "net/wire/cluster_key.h"

namespace banyan {

class TcpTransport final : public Transport {
 public:
  // `bind.host` is an ip.
  static absl::StatusOr<std::unique_ptr<TcpTransport>> Listen(EventLoop& loop, BufferPool& pool,
                                                              ClusterKey key, const HostPort& bind);
  ~TcpTransport() override;

  uint16_t port() const;

  void Observe(Observer& observer) override;
  ConnectionId Dial(const std::string& address, absl::Duration timeout) override;
  void Send(ConnectionId connection, Frame frame) override;
  void Close(ConnectionId connection) override;

  // Writes what this turn has sent, with one system call for each connection where it fits.
  void Flush();

  // Stops accepting and closes every connection. They are gone within a second.
  void CloseAll();
  size_t connections() const;

 private:
  class State;

  explicit TcpTransport(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace banyan
