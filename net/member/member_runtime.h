// A MemberRuntime runs a Member on real threads and sockets, with a gRPC session to the scheduler.
#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <stop_token>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "net/control/connect.h"
#include "net/io/event_loop.h"
#include "net/member/engine_threads.h"
#include "net/member/member.h"
#include "net/member/member_options.h"
#include "net/rdma/locality.h"

namespace banyan::net {

class MemberRuntime {
 public:
  // Listens and reaches the scheduler. Blocks for the options' timeout at most.
  static absl::StatusOr<std::unique_ptr<MemberRuntime>> Connect(const MemberOptions& options,
                                                                const std::stop_token& stop = {});

  // The context is for one Member, which is destroyed before the runtime.
  MemberContext context();

  // Drives the member on the calling thread until it has ended and its connections have closed.
  // Returns its outcome.
  absl::Status Run(Member& member, const std::stop_token& stop = {});

  // Drives the home engine's transport for a caller that is no member. `turn` returns when to be
  // called again, or nothing to end.
  void RunAlone(const std::function<std::optional<absl::Time>(absl::Time)>& turn);

  // The member has tensors on the GPU at this PCI address. Its engines move to that NUMA node, and
  // its hops to the nearest cards. Any thread may call it, before the requests that use the GPU.
  void SettleNear(const std::string& gpu);

  // Other threads reach the member through Post.
  EventLoop& loop() { return engines_.resources().front().loop; }
  std::vector<memory::BufferPool*> pools();
  // Returns the address and the RDMA cards, for the log.
  std::string DescribeListening() const;

 private:
  explicit MemberRuntime(MemberOptions options);

  absl::Status Listen(const std::optional<SchedulerRoute>& route);
  absl::Status ListenOnCards(const ListenChoice& choice, uint16_t first_port);
  absl::Status OpenCards();
  absl::Status OpenCardsOfEachEngine();
  void ListenToScheduler();
  void Reconnect();

  const MemberOptions options_;
  EngineThreads engines_{options_.engines, options_.key};
  bool listening_ = false;
  SchedulerSession session_;
  proto::DataAddress address_;
  std::vector<RdmaPort> rdma_ports_;
  std::mutex settling_;
  std::set<std::string> gpus_;
  Locality locality_;
  Member* member_ = nullptr;  // This is set while the member runs.
  uint64_t sessions_lost_ = 0;
  std::jthread reconnecting_;
};

}  // namespace banyan::net
