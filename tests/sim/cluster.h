// A whole cluster in one thread: the real scheduler, relays, shards and workers, with simulated
// connections and time. The same seed gives the same run.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "relay/relay.h"
#include "scheduler/scheduler.h"
#include "server/server.h"
#include "tests/sim/datagram_fabric.h"
#include "tests/sim/process.h"
#include "tests/sim/timeline.h"

namespace banyan::sim {

struct WorkerSetup {
  std::string job = "job";
  std::string node;
  Rank rank = 0;
  uint32_t attempt = 0;
  net::JobOptions options;
  absl::Duration timeout = absl::Seconds(60);
  std::string launch;
};

inline constexpr const char* kAnyNode = "*";

net::JobOptions OptionsFor(uint32_t workers, uint32_t shards);
void Set(net::JobOptions& options, std::string_view name, const absl::AlphaNum& value);

class Cluster final : private scheduler::SchedulerOutlet {
 public:
  // An empty `topology` stands for none.
  Cluster(uint64_t seed, std::string topology, scheduler::SchedulerOptions options = {});
  ~Cluster();

  using MakeMember = std::function<std::unique_ptr<net::Member>(net::MemberContext)>;
  Process& Add(const std::string& node, const MakeMember& make, size_t ports = 0);
  // With `ports`, its kernel forwards.
  Process& AddRelay(const std::string& node, const relay::RelayOptions& options = {},
                    size_t ports = 0);
  Process& AddShard(const std::string& node, server::ServerOptions options = {.job = "job"});
  Process& AddWorker(const WorkerSetup& setup, Completion joined);

  // An operator's request, and its answer.
  proto::SchedulerMessage Ask(const proto::ClientMessage& request);
  // It does the same, with nobody waiting for the answer.
  void Tell(const proto::ClientMessage& request);
  proto::Status Status();
  // It asks the members for no fresh reports, and takes no time.
  proto::Status Peek() const { return scheduler_ ? scheduler_->Status() : proto::Status(); }

  void KillScheduler();
  void StartScheduler();
  void FreezeScheduler() { scheduler_frozen_ = true; }
  void ThawScheduler();
  bool has_scheduler() const { return scheduler_ != nullptr && !scheduler_frozen_; }
  // Nothing passes between the process and the scheduler, and neither is told.
  void CutControl(Process& process) { process.control_cut_ = true; }
  void MendControl(Process& process);
  // Breaks the process's connection to the scheduler.
  void ResetSession(Process& process);
  // Nothing passes between processes on the two nodes, and neither is told. One of them may be
  // kAnyNode.
  void Cut(const std::string& a, const std::string& b) { cuts_.insert(std::minmax(a, b)); }
  void Mend(const std::string& a, const std::string& b);

  Timeline timeline;
  DatagramFabric datagrams{*this};
  std::string topology_file;  // What a reload reads.
  absl::Duration disk_latency = absl::Milliseconds(5);
  // Processes that are added from now on get these: their budgets, and the longest that a turn
  // takes which spends one.
  uint64_t turn_bytes = TurnBudget::kUsualBytes;
  absl::Duration turn_time = absl::Microseconds(20);
  // The processes that are added from now on have so many.
  size_t engines = 1;
  // Sees what the scheduler sends to members.
  std::function<void(const Process&, const proto::SchedulerMessage&)> on_message;

 private:
  friend class DatagramFabric;
  friend class Process;

  void Send(MemberId peer, proto::SchedulerMessage message) override;
  void Close(MemberId peer) override;

  Process& At(const std::string& host) { return *processes_.at(std::stoull(host)); }
  bool IsCut(const std::string& a, const std::string& b) const {
    const auto is_cut = [&](const std::string& from, const std::string& to) {
      return cuts_.contains(std::minmax(from, to));
    };
    return !cuts_.empty() && (is_cut(a, b) || is_cut(a, kAnyNode) || is_cut(b, kAnyNode));
  }
  proto::Welcome OpenSession(MemberId id);
  proto::Welcome OpenSession(Process& process);
  void EndSession(Process& process);
  void Reconnect(Process& process);
  // The event is dropped if the session has ended by then.
  void ToScheduler(Process& from, std::function<void(MemberId)> event);
  void ToProcess(MemberId session, std::function<void(net::Member&)> event);
  // Runs it now, or once the process's path to the scheduler is mended.
  static void OverControl(Process& process, std::function<void()> arrival);
  void AtScheduler(std::function<void()> event);
  void SchedulerTurn();

  const net::ClusterKey key_{"simulated token"};
  scheduler::SchedulerOptions options_;
  std::unique_ptr<scheduler::Scheduler> scheduler_;
  absl::Time scheduler_wake_at_ = absl::InfiniteFuture();
  bool scheduler_frozen_ = false;
  std::vector<std::function<void()>> held_;  // These wait for a frozen scheduler.
  uint64_t ids_ = 0;
  memory::BufferPool pool_;
  std::multiset<std::pair<std::string, std::string>> cuts_;
  std::vector<std::unique_ptr<Process>> processes_;  // They are indexed by address.
  std::map<MemberId, Process*> sessions_;
  // The last message to a session that has no process.
  std::optional<proto::SchedulerMessage> direct_answer_;
};

}  // namespace banyan::sim
