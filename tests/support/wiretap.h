// Passes connections on to a port on loopback, and records what they carry.
#pragma once

#include <poll.h>

#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/sockets.h"

namespace banyan::testing {

class Wiretap {
 public:
  explicit Wiretap(uint16_t target) : port_(listener_.Reserve()) {
    listener_.Listen();
    thread_ = std::jthread([this, target](const std::stop_token& stop) {
      std::deque<Socket> ends;  // A client's, and then the target's.
      while (!stop.stop_requested()) {
        std::vector<pollfd> waits = {{listener_.descriptor(), POLLIN}};
        for (const Socket& end : ends) waits.push_back({end.descriptor(), POLLIN});
        poll(waits.data(), waits.size(), 10);
        const std::lock_guard lock(mutex_);
        for (size_t end = 0; end + 1 < waits.size(); ++end) {
          const std::string bytes = ends[end].Receive();
          recordings_[end] += bytes;
          ends[end ^ 1].Send(bytes);
          if (bytes.empty() && waits[end + 1].revents != 0)
            shutdown(ends[end ^ 1].descriptor(), SHUT_WR);
        }
        if (waits[0].revents == 0) continue;
        ends.emplace_back(accept4(listener_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC));
        ends.emplace_back().Connect(target);
        recordings_.resize(ends.size());
      }
    });
  }

  std::string address() const { return "127.0.0.1:" + std::to_string(port_); }
  // What the first client sent, what it was sent, and so on.
  std::vector<std::string> recordings() {
    const std::lock_guard lock(mutex_);
    return recordings_;
  }

 private:
  Socket listener_;
  const uint16_t port_;
  std::mutex mutex_;
  std::vector<std::string> recordings_;
  std::jthread thread_;
};

}  // namespace banyan::testing
