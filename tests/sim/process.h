// One simulated process: a real member, with its transport, its session and its disk.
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
class Process final : public net::Transport {
 public:
  Process(Cluster& cluster, std::string node) : cluster_(cluster), node_(std::move(node)) {}

  void Observe(Observer& observer) override { observer_ = &observer; }
  net::ConnectionId Dial(const net::DialTarget& target, absl::Duration timeout) override;
  void Send(net::ConnectionId connection, net::Frame frame) override;
  void Close(net::ConnectionId connection) override { HangUp(connection, true); }
  void Abort(net::ConnectionId connection) override { HangUp(connection, false); }
  uint64_t Progress(net::ConnectionId connection) const override;

  // Runs an event in this process once it is not frozen, and then gives the member a turn.
  void Run(absl::AnyInvocable<void()> event);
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
  net::Member& member() { return *member_; }
  worker::WorkerMember& worker() { return dynamic_cast<worker::WorkerMember&>(*member_); }

  // The longest that a frame to or from this process takes.
  absl::Duration latency = absl::Microseconds(200);

 private:
  friend class Cluster;

  // One direction of a connection.
  struct Wire {
    net::ConnectionId id;
    Process& from;
    Process& to;
    Pipe pipe;
    std::deque<std::optional<net::Frame>> frames;  // An empty one is the end.
    size_t arrived = 0;                            // Of those, but for a freeze or a cut.
    bool answered = false;
  };
  using WirePtr = std::shared_ptr<Wire>;

  static void Queue(const WirePtr& wire, std::optional<net::Frame> frame);
  static void Pump(const WirePtr& wire);
  void PumpAll();
  void Deliver(net::ConnectionId connection, const net::Frame& frame);
  void HangUp(net::ConnectionId connection, bool orderly);
  void Break(net::ConnectionId connection, std::string_view why);
  void Turn();
  void Exit(bool orderly);
  void OnDisk(absl::AnyInvocable<void()> work, absl::AnyInvocable<void()> then);

  struct Connection {
    WirePtr out;
    WirePtr in;
  };

  Cluster& cluster_;
  const std::string node_;
  uint64_t identity_ = 0;
  memory::BufferPool pool_;
  Observer* observer_ = nullptr;
  std::map<net::ConnectionId, Connection> connections_;
  MemberId session_{};  // 0 while it has none.
  Pipe to_scheduler_;
  Pipe from_scheduler_;
  bool control_cut_ = false;
  std::vector<std::function<void()>> in_cut_;  // What has yet to cross that, either way.
  Pipe disk_;
  std::unique_ptr<net::Member> member_;
  std::deque<absl::AnyInvocable<void()>> held_;
  absl::Time wake_at_ = absl::InfiniteFuture();
  bool frozen_ = false;
  bool exited_ = false;
};

}  // namespace banyan::sim
