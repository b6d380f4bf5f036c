// A whole cluster in one thread: the real scheduler, relays, shards and workers, with simulated
// connections and time. The same seed gives the same run.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "net/member/relay.h"
#include "scheduler/scheduler.h"
#include "tests/sim/timeline.h"
#include "worker/protocol/worker_member.h"

namespace banyan::sim {

class Cluster;

// One member with its transport. A frame holds its payload until it arrives, as a slow socket
// would.
class Process final : public Transport {
 public:
  Process(Cluster& cluster, MemberId id, std::string node);

  void Observe(Observer& observer) override { observer_ = &observer; }
  ConnectionId Dial(const DialTarget& target, absl::Duration timeout) override;
  void Send(ConnectionId connection, Frame frame) override;
  void Close(ConnectionId connection) override;

  // Runs an event in this process unless it is frozen or gone, and then gives the member a turn.
  void Run(const std::function<void()>& event);
  void Kill();
  void Freeze() { frozen_ = true; }

  bool exited() const { return exited_; }
  const std::string& node() const { return node_; }
  const std::optional<absl::Status>& outcome() const { return member_->outcome(); }
  WorkerMember& worker() { return dynamic_cast<WorkerMember&>(*member_); }

  // The longest that a frame to or from this process takes.
  absl::Duration latency = absl::Microseconds(200);

 private:
  friend class Cluster;
  struct Connection {
    Process* peer = nullptr;
    Pipe pipe;
  };

  void Turn();
  void Deliver(ConnectionId connection, const Frame& frame);

  Cluster& cluster_;
  const MemberId id_;
  const std::string node_;
  BufferPool pool_;
  Observer* observer_ = nullptr;
  std::map<ConnectionId, Connection> connections_;
  Pipe to_scheduler_;
  Pipe from_scheduler_;
  std::unique_ptr<Member> member_;
  absl::Time wake_at_ = absl::InfiniteFuture();
  bool frozen_ = false;
  bool exited_ = false;
};

struct WorkerSetup {
  std::string job = "job";
  std::string node;
  Rank rank = 0;
  uint32_t attempt = 0;
  proto::JobOptions options;
  absl::Duration timeout = absl::Seconds(60);
};

proto::JobOptions OptionsFor(uint32_t workers, uint32_t shards);

class Cluster final : private SchedulerOutlet {
 public:
  // An empty `topology` stands for none.
  Cluster(uint64_t seed, std::string topology, SchedulerOptions options = {});
  ~Cluster();

  Process& AddRelay(const std::string& node, const RelayOptions& options = {});
  Process& AddShard(const std::string& node, const std::string& job = "job");
  Process& AddWorker(const WorkerSetup& setup, Completion joined);

  // An operator's request, and its answer.
  proto::SchedulerMessage Ask(const proto::ClientMessage& request);
  proto::Status Status();
  // Without asking the members for fresh reports, and taking no time.
  proto::Status Peek() const { return scheduler_.Status(); }

  Timeline timeline;
  std::string topology_file;  // What a reload reads.

 private:
  friend class Process;
  using MakeMember = std::function<std::unique_ptr<Member>(MemberContext)>;

  void Send(MemberId peer, proto::SchedulerMessage message) override;
  void Close(MemberId peer) override;

  SchedulerOptions WithTopology(SchedulerOptions options, uint64_t seed);
  proto::Welcome OpenSession(MemberId id);
  Process& Add(const std::string& node, const MakeMember& make);
  void ToScheduler(Process& from, std::function<void()> event);
  void SchedulerTurn();

  const ClusterKey key_{"simulated token"};
  Scheduler scheduler_;
  absl::Time scheduler_wake_at_ = absl::InfiniteFuture();
  uint64_t ids_ = 0;
  std::map<MemberId, std::unique_ptr<Process>> processes_;
  // The last message to a session that has no process.
  std::optional<proto::SchedulerMessage> direct_answer_;
};

}  // namespace banyan::sim
