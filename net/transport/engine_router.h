// An EngineRouter lets a process's engines share one TCP port. A dialer names any engine but the
// home one in one byte, ahead of TLS and of the first frame. The router waits for a connection's
// first byte, and gives the socket to its engine. It runs on the home engine's event loop.
#pragma once

#include <asio/ip/tcp.hpp>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "absl/time/time.h"

namespace banyan::net {

// Unauthenticated peers may hold this many flows for this long. Past that, the oldest is dropped.
inline constexpr size_t kMaxNewcomers = 256;
inline constexpr absl::Duration kHandshakeTimeout = absl::Seconds(10);

// The byte is this plus the engine's number. Neither a frame nor a TLS record starts with one.
inline constexpr uint8_t kEngineMark = 0xc0;

class EngineRouter {
 public:
  using Take = std::function<void(uint32_t engine, asio::ip::tcp::socket)>;

  explicit EngineRouter(Take take) : take_(std::move(take)) {}
  EngineRouter(const EngineRouter&) = delete;
  EngineRouter& operator=(const EngineRouter&) = delete;

  void Route(asio::ip::tcp::socket socket);
  // Closes the sockets that have sent nothing yet.
  void DropAll() { arrivals_.clear(); }

 private:
  struct Arrival;

  void AwaitByte(const std::shared_ptr<Arrival>& arrival);

  const Take take_;
  std::deque<std::shared_ptr<Arrival>> arrivals_;
};

}  // namespace banyan::net
