// One simulated process: a real member, with its engines' transports, its session and its disk.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "net/member/member.h"
#include "tests/sim/timeline.h"
#include "worker/protocol/worker_member.h"

namespace banyan::sim {

class Cluster;

// A frame holds its payload until it arrives, as a slow socket would.
class Process final {
 public:
  Process(Cluster& cluster, std::string node, size_t engines);

  // Runs an event on one engine once the process is not frozen, and then gives that engine a turn.
  void Run(absl::AnyInvocable<void()> event, size_t engine = 0);

  void Kill() { Exit(false); }
  void Freeze() { frozen_ = true; }
  void Thaw();
  // Both ends see it break.
  void ResetSomeConnection();

  bool exited() const { return exited_; }
  bool frozen() const { return frozen_; }
  const std::string& node() const { return node_; }
  uint64_t identity() const { return identity_; }
  const std::optional<absl::Status>& outcome() const { return member_->outcome(); }
  net::Transport& transport() { return endpoints_.front(); }
  net::Member& member() { return *member_; }
  worker::WorkerMember& worker() { return dynamic_cast<worker::WorkerMember&>(*member_); }

  // The longest that a frame to or from this process takes.
  absl::Duration latency = absl::Microseconds(200);
  absl::Duration measured_round_trip;  // Its transports say this of every connection.

 private:
  friend class Cluster;

  // One engine's transport, buffers and timer.
  struct Endpoint final : net::Transport {
    Endpoint(Process& in_process, size_t number) : process(in_process), index(number) {}

    void Observe(Observer& engine) override { observer = &engine; }
    net::ConnectionId Dial(const net::DialTarget& target, absl::Duration timeout) override {
      return process.Dial(index, target, timeout);
    }
    void Send(net::ConnectionId connection, net::Frame frame) override {
      process.Send(connection, std::move(frame));
    }
    void Close(net::ConnectionId connection) override { process.HangUp(connection, true); }
    void Abort(net::ConnectionId connection) override { process.HangUp(connection, false); }
    uint64_t Progress(net::ConnectionId connection) const override {
      return process.Progress(connection);
    }

    net::Carrier CarrierOf(net::ConnectionId /*connection*/) const override {
      return {.round_trip = process.measured_round_trip};
    }

    Process& process;
    const size_t index;
    Observer* observer = nullptr;
    memory::BufferPool pool;
    absl::Time wake_at = absl::InfiniteFuture();
  };

  // One direction of a connection.
  struct Wire {
    net::ConnectionId id;
    Process& from;
    size_t from_engine;
    Process& to;
    size_t to_engine;
    Pipe pipe;
    std::deque<std::optional<net::Frame>> frames;  // An empty one is the end.
    size_t arrived = 0;  // So many of those have arrived, or would have but for a freeze or a cut.
    bool answered = false;
  };
  using WirePtr = std::shared_ptr<Wire>;

  net::ConnectionId Dial(size_t engine, const net::DialTarget& target, absl::Duration timeout);
  void Send(net::ConnectionId connection, net::Frame frame);
  uint64_t Progress(net::ConnectionId connection) const;
  static void Queue(const WirePtr& wire, std::optional<net::Frame> frame);
  static void Pump(const WirePtr& wire);
  void PumpAll();
  void Deliver(net::ConnectionId connection, const net::Frame& frame);
  void HangUp(net::ConnectionId connection, bool orderly);
  void Break(net::ConnectionId connection, std::string_view why);
  // Another engine has left it a task, which it may take a while to see.
  void Wake(size_t engine);
  void Turn(size_t engine);
  void Exit(bool orderly);
  void OnDisk(absl::AnyInvocable<void()> work, absl::AnyInvocable<void()> then);

  struct Connection {
    WirePtr out;
    WirePtr in;
  };

  Cluster& cluster_;
  const std::string node_;
  uint64_t identity_ = 0;
  std::deque<Endpoint> endpoints_;
  std::map<net::ConnectionId, Connection> connections_;
  MemberId session_{};  // It is 0 while there is none.
  Pipe to_scheduler_;
  Pipe from_scheduler_;
  bool control_cut_ = false;
  std::vector<std::function<void()>> in_cut_;  // What has yet to cross that, either way.
  Pipe disk_;
  std::unique_ptr<net::Member> member_;
  std::deque<std::pair<absl::AnyInvocable<void()>, size_t>> held_;
  bool frozen_ = false;
  bool exited_ = false;
};

}  // namespace banyan::sim
