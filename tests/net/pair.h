// Two transports on one event loop, joined in one of the ways that Banyan has.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "net/transport/network_transport.h"
#include "tests/support/process.h"

namespace banyan::testing {

struct Kind {
  std::string name;
  bool shared_memory = false;
  uint32_t flows = 1;
  std::optional<net::RdmaOptions> rdma;
  bool tls = false;
};

// The kinds that the common suite runs on. Each program that links the suite defines it.
std::vector<Kind> Kinds();

struct Recorder final : net::Transport::Observer {
  explicit Recorder(memory::BufferPool& buffers) : pool(buffers) {}

  memory::Payload Place(net::ConnectionId /*connection*/, const net::FrameHeader& header) override {
    return place ? place(header) : pool.Take(header.payload_bytes);
  }
  void OnFrame(net::ConnectionId connection, net::Frame frame) override {
    from = connection;
    frames.push_back(std::move(frame));
  }
  void OnBroken(net::ConnectionId /*connection*/, const absl::Status& cause) override {
    broken = cause;
  }

  memory::BufferPool& pool;
  std::function<memory::Payload(const net::FrameHeader&)> place;
  net::ConnectionId from{};
  std::vector<net::Frame> frames;
  absl::Status broken;
};

struct Pair {
  explicit Pair(const Kind& kind, const std::string& acceptor_token = "secret");

  net::ConnectionId Dial() const { return dialer->Dial(target, kPatience); }
  // Runs the loop, and `step` in each of its turns, until that returns true or patience runs out.
  bool RunUntil(const std::function<bool()>& step);
  // Runs the loop with turns that do nothing, and returns how many handlers ran.
  size_t RunFor(absl::Duration time);

  memory::BufferPool pool;
  Recorder at_dialer{pool};
  Recorder at_acceptor{pool};
  net::EventLoop loop;
  // It leads to the acceptor in the kind's way alone, so that a fall back to TCP fails.
  net::DialTarget target;
  uint16_t port = 0;  // This is the acceptor's.
  std::unique_ptr<net::NetworkTransport> dialer;
  std::unique_ptr<net::NetworkTransport> acceptor;
};

// Lends memory as a worker's caller does. `on_returned` runs when the last payload has let go.
memory::Payload Lend(void* data, size_t size, std::function<void()> on_returned = {},
                     const memory::GpuMemory* gpu = nullptr, bool permanent = false);

}  // namespace banyan::testing
