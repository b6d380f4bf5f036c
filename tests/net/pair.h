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
  uint32_t io_threads = 0;
  std::optional<RdmaOptions> rdma;
  bool tls = false;
};

// The kinds that the common suite runs on. Each program that links the suite defines it.
std::vector<Kind> Kinds();

struct Recorder final : Transport::Observer {
  explicit Recorder(BufferPool& buffers) : pool(buffers) {}

  Payload Place(ConnectionId /*connection*/, const FrameHeader& header) override {
    return place ? place(header) : pool.Take(header.payload_bytes);
  }
  void OnFrame(ConnectionId connection, Frame frame) override {
    from = connection;
    frames.push_back(std::move(frame));
  }
  void OnBroken(ConnectionId /*connection*/, const absl::Status& cause) override { broken = cause; }

  BufferPool& pool;
  std::function<Payload(const FrameHeader&)> place;
  ConnectionId from{};
  std::vector<Frame> frames;
  absl::Status broken;
};

struct Pair {
  explicit Pair(const Kind& kind, const std::string& acceptor_token = "secret");

  ConnectionId Dial() const { return dialer->Dial(target, kPatience); }
  // Runs the loop, and `step` in each of its turns, until that returns true or patience runs out.
  bool RunUntil(const std::function<bool()>& step);
  // Runs the loop with turns that do nothing, and returns how many handlers ran.
  size_t RunFor(absl::Duration time);

  BufferPool pool;
  Recorder at_dialer{pool};
  Recorder at_acceptor{pool};
  EventLoop loop;
  // It leads to the acceptor in the kind's way alone, so that a fall back to TCP fails.
  DialTarget target;
  std::unique_ptr<NetworkTransport> dialer;
  std::unique_ptr<NetworkTransport> acceptor;
};

// Lends memory as a worker's caller does. `on_returned` runs when the last payload has let go.
Payload Lend(void* data, size_t size, std::function<void()> on_returned = {},
             const GpuMemory* gpu = nullptr);

}  // namespace banyan::testing
