// Gives a Member a real world: an event loop, a transport and a gRPC session.
#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "net/control/connect.h"
#include "net/io/event_loop.h"
#include "net/member/member.h"
#include "net/member/member_options.h"
#include "net/multicast/udp_network.h"
#include "net/transport/network_transport.h"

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

  // Other threads reach the member through Post.
  EventLoop& loop() { return loop_; }
  memory::BufferPool& pool() { return pool_; }
  // Returns the address and the RDMA cards, for the log.
  std::string DescribeListening() const;

 private:
  explicit MemberRuntime(MemberOptions options);

  absl::Status Listen(const std::optional<SchedulerRoute>& route);
  absl::Status OpenCards();
  void ListenToScheduler();
  void Reconnect();

  const MemberOptions options_;
  memory::BufferPool pool_;
  EventLoop loop_;
  UdpNetwork udp_{loop_};
  std::unique_ptr<RdmaNetwork> cards_;  // The cards stay here until there is a transport.
  std::unique_ptr<NetworkTransport> transport_;
  SchedulerSession session_;
  proto::DataAddress address_;
  std::string card_names_;
  Member* member_ = nullptr;  // It is set while the member runs.
  uint64_t sessions_lost_ = 0;
  std::jthread reconnecting_;
};

}  // namespace banyan::net
