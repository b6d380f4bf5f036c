// Plain sockets on loopback, for tests that stand in for a stranger or hold a port.
#pragma once

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/log/absl_check.h"

namespace banyan::testing {

class Socket {
 public:
  Socket() : descriptor_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {}
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { close(descriptor_); }

  // Takes a free port. Until Listen, connections to it are refused, and only a program that asks
  // for this very port gets it.
  uint16_t Reserve() {
    const int on = 1;
    setsockopt(descriptor_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    sockaddr_in address = Loopback(0);
    socklen_t size = sizeof address;
    ABSL_CHECK_EQ(bind(descriptor_, reinterpret_cast<sockaddr*>(&address), size), 0);
    ABSL_CHECK_EQ(getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &size), 0);
    return ntohs(address.sin_port);
  }

  // Connections then succeed, and are never answered.
  void Listen() { ABSL_CHECK_EQ(listen(descriptor_, 16), 0); }

  bool Connect(uint16_t port) {
    const sockaddr_in address = Loopback(port);
    return connect(descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  }

  void Send(std::string_view bytes) { send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL); }

  int descriptor() const { return descriptor_; }

  // What has come, without waiting.
  std::string Receive() const {
    std::string bytes(1 << 16, '\0');
    bytes.resize(std::max<ssize_t>(recv(descriptor_, bytes.data(), bytes.size(), MSG_DONTWAIT), 0));
    return bytes;
  }

  // Whether the peer has hung up. Whatever it sent is dropped.
  bool Closed() {
    std::array<char, 4096> bytes{};
    ssize_t count = 0;
    while ((count = recv(descriptor_, bytes.data(), bytes.size(), MSG_DONTWAIT)) > 0) continue;
    return count == 0 || errno != EAGAIN;
  }

 private:
  static sockaddr_in Loopback(uint16_t port) {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  }

  int descriptor_;
};

}  // namespace banyan::testing
