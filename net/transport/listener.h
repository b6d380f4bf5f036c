// A Listener is a listening socket of either family, for the event loop's thread.
#pragma once

#include <fcntl.h>

#include <asio/io_context.hpp>
#include <asio/socket_base.hpp>
#include <asio/steady_timer.hpp>
#include <functional>
#include <utility>

#include "base/text.h"

namespace banyan::net {

template <typename Protocol>
class Listener {
 public:
  using Socket = typename Protocol::socket;

  explicit Listener(asio::io_context& io) : acceptor_(io), pause_(io) {}

  // Bind may be tried again after an error.
  asio::error_code Bind(const typename Protocol::endpoint& endpoint) {
    // SOMAXCONN is 128 in the C library that Banyan is built against, and every shard dials at
    // once.
    constexpr int kBacklog = 4096;
    asio::error_code error;
    acceptor_.close(error);
    acceptor_.open(endpoint.protocol(), error);
    if (!error) acceptor_.set_option(asio::socket_base::reuse_address(true), error);
    if (!error) acceptor_.bind(endpoint, error);
    if (!error) acceptor_.listen(kBacklog, error);
    if (!error) fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    return error;
  }

  typename Protocol::endpoint endpoint() const { return acceptor_.local_endpoint(); }

  int descriptor() { return acceptor_.native_handle(); }

  void Start(std::function<void(Socket)> on_accepted) {
    on_accepted_ = std::move(on_accepted);
    Accept();
  }

  void Stop() {
    asio::error_code ignored;
    acceptor_.close(ignored);
  }

 private:
  void Accept() {
    acceptor_.async_accept([this](const asio::error_code& error, Socket socket) {
      if (error == asio::error::operation_aborted || !acceptor_.is_open()) return;
      if (!error) {
        on_accepted_(std::move(socket));
        return Accept();
      }
      if (error == asio::error::no_descriptors && !std::exchange(warned_, true)) {
        Log("cannot accept a peer: too many open files; raise `ulimit -n`");
      }
      // Trying again at once would spin.
      pause_.expires_after(std::chrono::milliseconds(100));
      pause_.async_wait([this](const asio::error_code& cancelled) {
        if (!cancelled && acceptor_.is_open()) Accept();
      });
    });
  }

  typename Protocol::acceptor acceptor_;
  asio::steady_timer pause_;
  std::function<void(Socket)> on_accepted_;
  bool warned_ = false;
};

}  // namespace banyan::net
