#include "net/transport/engine_router.h"

#include <sys/socket.h>

#include <asio/steady_timer.hpp>
#include <cerrno>
#include <utility>

namespace banyan::net {

// The router alone owns an Arrival, so a handler that finds one finds the router too.
struct EngineRouter::Arrival {
  asio::ip::tcp::socket socket;
  asio::steady_timer deadline{socket.get_executor(), absl::ToChronoSeconds(kHandshakeTimeout)};
};

void EngineRouter::Route(asio::ip::tcp::socket socket) {
  if (arrivals_.size() >= kMaxNewcomers) arrivals_.pop_front();
  const auto arrival = std::make_shared<Arrival>(std::move(socket));
  arrivals_.push_back(arrival);
  arrival->deadline.async_wait([this, weak = std::weak_ptr(arrival)](const asio::error_code&) {
    if (const std::shared_ptr<Arrival> late = weak.lock()) std::erase(arrivals_, late);
  });
  AwaitByte(arrival);
}

void EngineRouter::AwaitByte(const std::shared_ptr<Arrival>& arrival) {
  uint8_t first = 0;
  const int descriptor = arrival->socket.native_handle();
  const ssize_t bytes = recv(descriptor, &first, 1, MSG_PEEK | MSG_DONTWAIT);
  if (bytes < 0 && errno == EAGAIN) {
    return arrival->socket.async_wait(
        asio::socket_base::wait_read,
        [this, weak = std::weak_ptr(arrival)](const asio::error_code&) {
          if (const std::shared_ptr<Arrival> ready = weak.lock()) AwaitByte(ready);
        });
  }
  std::erase(arrivals_, arrival);
  if (bytes <= 0) return;
  const bool marked = first > kEngineMark && recv(descriptor, &first, 1, MSG_DONTWAIT) == 1;
  take_(marked ? first - kEngineMark : 0, std::move(arrival->socket));
}

}  // namespace banyan::net
