// ControlServer is the scheduler's end of the gRPC control plane. It moves each session's messages
// between gRPC's threads and the event loop, and knows nothing of their meaning.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "net/io/address.h"
#include "net/io/event_loop.h"
#include "scheduler/peer.h"
#include "scheduler/scheduler.h"

namespace banyan::scheduler {

class ControlServer final : public SchedulerOutlet {
 public:
  // `loop` outlives the server.
  explicit ControlServer(net::EventLoop& loop);
  // Cancels every session. The loop must have stopped.
  ~ControlServer();

  // `bind.host` is an ip. Calls `scheduler` on the loop's thread from now on. Returns the port.
  absl::StatusOr<uint16_t> Listen(const net::HostPort& bind, Scheduler& scheduler,
                                  const net::TlsFiles* tls);

  void Send(MemberId peer, proto::SchedulerMessage message) override;
  void Close(MemberId peer) override;

 private:
  class Service;

  std::unique_ptr<Service> service_;
};

}  // namespace banyan::scheduler
